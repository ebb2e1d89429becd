"""Slicer's layout manager: a view for each slice node, arranged by real Qt layouts as the layout node says."""

from xml.etree import ElementTree

import slicer
from PyQt5 import QtCore, QtWidgets, sip

from SlicerHost.views import SliceView

SIZE = (960, 800)
_AFTER_THE_LOGICS = -1.0  # a priority among the scene's observers


class Screen:
    """`screen[name]` is a view. Qt sizes it at the next turn of the event loop. Closing a scene keeps the layout."""

    def __init__(self, applicationLogic):
        self.applicationLogic = applicationLogic
        self._views = {}
        self._description = None
        self.viewport = QtWidgets.QWidget()
        self.viewport.setFixedSize(*SIZE)
        self.viewport.show()
        scene = slicer.mrmlScene
        self.layoutLogic = slicer.vtkMRMLLayoutLogic()
        self.layoutLogic.SetMRMLApplicationLogic(applicationLogic)
        self.layoutLogic.SetMRMLScene(scene)
        self.layout = self.layoutLogic.GetLayoutNode()
        self.layout.AddObserver("ModifiedEvent", self._arrange, _AFTER_THE_LOGICS)
        scene.AddObserver(scene.EndBatchProcessEvent, self._onBatchEnd, _AFTER_THE_LOGICS)
        scene.AddObserver(scene.StartCloseEvent, self._clear)
        self.restart()

    def __getitem__(self, name):
        return self._views[name]

    @property
    def views(self):
        """Those that the user sees, in the layout's order, once Qt has laid them out."""
        QtWidgets.QApplication.sendPostedEvents(self.viewport, QtCore.QEvent.LayoutRequest)
        views = ElementTree.fromstring(self._description).iter("view")
        return [self[view.get("singletontag")] for view in views if view.get("class") == "vtkMRMLSliceNode"]

    def restart(self):
        """Show four new views, as a Slicer that has just been started.

        Closing a scene keeps the views' nodes, with whatever an opened scene has written into them, such as labels.
        """
        self.layout.RemoveAllMaximizedViewNodes()
        self.layout.SetViewArrangement(self.layout.SlicerLayoutOneUp3DView)
        while self._views:
            self._views.popitem()[1].delete()
        self.layout.SetViewArrangement(self.layout.SlicerLayoutFourUpView)
        self._arrange()

    def _onBatchEnd(self, *_event):
        self._arrange()
        for view in self._views.values():
            view.widget.sizeTheNode()

    def _arrange(self, *_event):
        if slicer.mrmlScene.IsBatchProcessing():
            return
        for node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
            if node.GetLayoutName() not in self._views:
                self._views[node.GetLayoutName()] = SliceView(self.applicationLogic, node, self.viewport)
        description = self._maximised() or self.layout.GetCurrentLayoutDescription() or "<layout/>"
        if description == self._description:
            return
        self._clear()
        self._description = description
        self.viewport.setLayout(self._layoutOf(ElementTree.fromstring(description)))

    def _clear(self, *_event):
        """The viewport has no layout while a scene closes."""
        self._description = None
        for view in self._views.values():
            view.widget.hide()
        if self.viewport.layout() is not None:
            sip.delete(self.viewport.layout())

    def _maximised(self):
        """The description of a layout that holds only the maximised view, if there is one."""
        if not self.layout.GetNumberOfMaximizedViewNodes():
            return None
        node = self.layout.GetMaximizedViewNode(0)
        return (
            f'<layout><item><view class="{node.GetClassName()}" singletontag="{node.GetLayoutName()}"/></item></layout>'
        )

    def _layoutOf(self, element):
        """All items get equal room. A view of another kind than slices is left blank."""
        layout = QtWidgets.QVBoxLayout() if element.get("type") == "vertical" else QtWidgets.QHBoxLayout()
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for (content,) in element.findall("item"):
            if content.tag == "layout":
                layout.addLayout(self._layoutOf(content), 1)
            elif content.get("class") == "vtkMRMLSliceNode":
                widget = self[content.get("singletontag")].widget
                widget.show()
                layout.addWidget(widget, 1)
            else:
                layout.addStretch(1)
        return layout

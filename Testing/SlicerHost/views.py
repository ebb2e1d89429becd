"""Real slice views, drawn off screen."""

import numpy as np
import slicer
import vtk
from PyQt5 import QtWidgets, sip
from vtk.util.numpy_support import vtk_to_numpy

_SIZE_WHEN_NEW = (300, 300)
_DRAWN = (
    "vtkMRMLColorLegendDisplayableManager",
    "vtkMRMLTransformsDisplayableManager2D",
    "vtkMRMLSegmentationsDisplayableManager2D",
    "vtkMRMLCrosshairDisplayableManager",
)


def _pixels(image):
    """[row from the bottom, column, channel]"""
    width, height, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1).copy()


class _ViewWidget(QtWidgets.QWidget):
    """It passes its size on to the slice node, whose field of view then changes by Slicer's own rule."""

    def __init__(self, logic, viewport):
        super().__init__(viewport)
        self._logic = logic
        self.resize(*_SIZE_WHEN_NEW)
        self.sizeTheNode()

    def resizeEvent(self, _event):
        self.sizeTheNode()

    def sizeTheNode(self):
        self._logic.ResizeSliceNode(self.width(), self.height())


class SliceView:
    """Reslices, colours and blends with Slicer's own logic. Only `picture` needs OpenGL.

    What draws the legends lives as long as the view, and so misses the events from before the view was made.
    """

    def __init__(self, applicationLogic, node, viewport):
        self._applicationLogic = applicationLogic
        self.node = node
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(applicationLogic)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.logic.SetSliceNode(node)
        applicationLogic.GetSliceLogics().AddItem(self.logic)
        self.widget = _ViewWidget(self.logic, viewport)
        self._openWindow()
        self._hotLinked = False
        self._layerNode = self.logic.GetSliceCompositeNode()
        self._layerNode.AddObserver("ModifiedEvent", self._onLayersModified)

    def delete(self):
        """Take the view and its nodes out of the scene."""
        self._managers.SetMRMLDisplayableNode(None)
        self._applicationLogic.GetSliceLogics().RemoveItem(self.logic)
        self.logic.SetMRMLScene(None)
        sip.delete(self.widget)
        for node in (self._layerNode, self.node):
            slicer.mrmlScene.RemoveNode(node)

    def _onLayersModified(self, layers, _event):
        """A view's menu follows its node, and the menu's entry for hot linking sets that in every view."""
        if bool(layers.GetHotLinkedControl()) != self._hotLinked:
            self._hotLinked = not self._hotLinked
            for other in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
                other.SetHotLinkedControl(self._hotLinked)

    @property
    def size(self):
        """The width and the height in pixels."""
        return self.widget.width(), self.widget.height()

    @property
    def layers(self):
        """The background and the foreground volume."""
        return self.logic.GetBackgroundLayer().GetVolumeNode(), self.logic.GetForegroundLayer().GetVolumeNode()

    @property
    def centre(self):
        """The RAS point in the middle of the view."""
        return (slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS()) @ [self.size[0] / 2, self.size[1] / 2, 0, 1])[:3]

    def colourAt(self, ras):
        """The RGB that is drawn at a point, after moving the slice there."""
        self.node.JumpSliceByCentering(*ras)
        x, y, *_ = np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS())) @ [*ras, 1]
        blend = self.logic.GetImageDataConnection().GetProducer()
        blend.Update()
        return _pixels(blend.GetOutputDataObject(0))[round(y), round(x), :3].astype(int)

    def picture(self):
        """RGB pixels, top row first, with legends, grids, segmentations and the crosshair."""
        self._window.SetSize(*self.size)
        try:
            return self._grab()
        finally:
            self._window.Finalize()

    def _openWindow(self):
        self._window, renderer = vtk.vtkRenderWindow(), vtk.vtkRenderer()
        self._window.SetOffScreenRendering(True)
        self._window.AddRenderer(renderer)
        self._interactor = vtk.vtkGenericRenderWindowInteractor()
        self._interactor.SetRenderWindow(self._window)
        self._mapper, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
        self._mapper.SetColorWindow(255)
        self._mapper.SetColorLevel(127.5)
        actor.SetMapper(self._mapper)
        actor.GetProperty().SetDisplayLocationToBackground()
        renderer.AddViewProp(actor)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(self._applicationLogic)
        for manager in _DRAWN:
            if not factory.IsDisplayableManagerRegistered(manager):
                factory.RegisterDisplayableManager(manager)
        self._managers = factory.InstantiateDisplayableManagers(renderer)
        self._managers.SetMRMLDisplayableNode(self.node)

    def _grab(self):
        self._mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self._window.Render()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(self._window)
        grabber.ReadFrontBufferOff()
        grabber.Update()
        return _pixels(grabber.GetOutput())[::-1]

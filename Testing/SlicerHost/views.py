"""Real slice views, without a window."""

from xml.etree import ElementTree

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

SIZE = (480, 400)
_DRAWN = ("ColorLegendDisplayableManager", "TransformsDisplayableManager2D", "SegmentationsDisplayableManager2D")


def _pixels(image):
    """[row from the bottom, column, channel]"""
    width, height, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1).copy()


class SliceView:
    """Reslices, colours and blends with Slicer's own logic. Only `picture` needs OpenGL."""

    def __init__(self, applicationLogic, node):
        self._applicationLogic, self._window, self.node = applicationLogic, None, node
        self._orientation, self.size = node.GetOrientation(), SIZE
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(applicationLogic)
        self.logic.SetMRMLScene(slicer.mrmlScene)
        self.logic.SetSliceNode(node)
        applicationLogic.GetSliceLogics().AddItem(self.logic)
        self.reset()

    def reset(self):
        self.node.SetOrientation(self._orientation)
        self.logic.ResizeSliceNode(*self.size)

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
        self._openWindow()
        for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode"):
            slicer.mrmlScene.InvokeEvent(slicer.mrmlScene.NodeAddedEvent, legend)  # a new window misses earlier ones
        try:
            return self._grab()
        finally:
            self._managers.SetMRMLDisplayableNode(None)
            self._window.Finalize()
            self._managers = self._interactor = self._window = None

    def _openWindow(self):
        self._window, renderer = vtk.vtkRenderWindow(), vtk.vtkRenderer()
        self._window.SetOffScreenRendering(True)
        self._window.SetSize(*self.size)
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
        for manager in (*_DRAWN, "CrosshairDisplayableManager"):
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{manager}"):
                factory.RegisterDisplayableManager(f"vtkMRML{manager}")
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


class Screen:
    """As Slicer's layout manager does, it makes a view for each slice node of the layout. `screen[name]` is one."""

    def __init__(self, applicationLogic):
        self.applicationLogic, self._views = applicationLogic, {}
        self.layoutLogic = slicer.vtkMRMLLayoutLogic()
        self.layoutLogic.SetMRMLApplicationLogic(applicationLogic)
        self.layoutLogic.SetMRMLScene(slicer.mrmlScene)
        self.layout = self.layoutLogic.GetLayoutNode()
        self.reset()

    def __getitem__(self, name):
        if name not in self._views:
            self._views[name] = SliceView(
                self.applicationLogic, slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode")
            )
        return self._views[name]

    @property
    def views(self):
        """Those of the present layout, in its order."""
        views = ElementTree.fromstring(self.layout.GetCurrentLayoutDescription()).iter("view")
        return [self[view.get("singletontag")] for view in views if view.get("class") == "vtkMRMLSliceNode"]

    def reset(self):
        self.layout.SetViewArrangement(self.layout.SlicerLayoutFourUpView)
        for view in {*self.views, *self._views.values()}:
            view.reset()

"""The rows that the Data module shows below a segmentation."""

import slicer
import vtk


class SegmentRows:
    """`rows[node]` holds the segments' names.

    As Slicer's plugin does, it looks at a segmentation only when a segment is added or its display is modified.
    """

    def __init__(self, scene):
        self._names = {}
        scene.AddObserver(scene.NodeAddedEvent, self._onNodeAdded)

    def __getitem__(self, node):
        return self._names[node.GetID()]

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeAdded(self, _scene, _event, node):
        if node.IsA("vtkMRMLSegmentationNode"):
            self._names[node.GetID()] = []
            for event in (slicer.vtkSegmentation.SegmentAdded, node.DisplayModifiedEvent):
                node.AddObserver(event, self._list)

    def _list(self, node, _event):
        segmentation = node.GetSegmentation()
        self._names[node.GetID()] = [segmentation.GetSegment(each).GetName() for each in segmentation.GetSegmentIDs()]

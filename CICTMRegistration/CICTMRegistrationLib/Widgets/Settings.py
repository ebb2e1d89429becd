"""The panel's choices, kept in the scene so that they are saved with it."""

import json
from collections.abc import Callable
from typing import Any

import slicer
import vtk

from CICTMRegistrationLib.Scene.Inputs import Choices
from CICTMRegistrationLib.Widgets.Controls import Choice

_MODULE = "CICTMRegistration"
_BEFORE_SELECTORS = 100.0  # a priority among the scene's observers
_AFTER_SELECTORS = -100.0
_DRAWN_FOR = {"fixed": ("fixedMask", "fixedExclude", "initial"), "moving": ("movingMask", "movingExclude", "initial")}


class Settings(slicer.util.VTKObservationMixin):
    """The bound controls' values, got and set as `settings[name]`. `onChange` follows every change."""

    def __init__(self, onChange: Callable[[], None]) -> None:
        super().__init__()
        self._onChange = onChange
        self._controls: dict[str, Choice] = {}
        self._defaults: dict[str, Any] = {}
        self._following = False  # the scene, rather than the user
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartBatchProcessEvent, self._onBatchStart, priority=_BEFORE_SELECTORS)
        self.addObserver(scene, scene.EndBatchProcessEvent, self.restore, priority=_AFTER_SELECTORS)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onRemoval, priority=_BEFORE_SELECTORS)

    def bind(self, control: Choice) -> Any:
        """Keep a control's value under its widget's name, with its present value as the default. Gives the widget."""
        name = control.widget.objectName
        self._controls[name] = control
        self._defaults[name] = control.read()
        for signal in control.signals:
            control.widget.connect(signal, lambda _value: self._store(name))
        return control.widget

    def __getitem__(self, name: str) -> Any:
        return self._controls[name].read()

    def __setitem__(self, name: str, value: Any) -> None:
        self._controls[name].write(value)

    def isDefault(self, name: str) -> bool:
        """Whether a control has the value that it was bound with."""
        return self[name] == self._defaults[name]

    def reset(self, name: str) -> None:
        """Give a control the value that it was bound with."""
        self[name] = self._defaults[name]

    def choices(self) -> Choices:
        """Everything that a run needs."""
        return Choices(*(self[name] for name in Choices._fields))

    def restore(self, *_event: Any) -> None:
        """Set the controls from the scene, which may just have been closed or opened."""
        self._following = True
        try:
            node = slicer.mrmlScene.GetSingletonNode(_MODULE, "vtkMRMLScriptedModuleNode")
            for name, default in self._defaults.items():
                if default is None:
                    self[name] = node and node.GetNodeReference(name)
                else:
                    self[name] = json.loads(text) if node and (text := node.GetParameter(name)) else default
        finally:
            self._following = False
        self._onChange()

    def _onBatchStart(self, *_event: Any) -> None:
        self._following = True

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onRemoval(self, _scene: Any, _event: str, node: Any) -> None:
        """Empty the selector of a node that is being deleted, or it would move on to a neighbour, unseen."""
        for name, default in self._defaults.items():
            if default is None and not self._following and self[name] is node:
                self[name] = None

    def _store(self, name: str) -> None:
        if self._following:
            return
        node = _parameterNode()
        value = self[name]
        if self._defaults[name] is not None:
            node.SetParameter(name, json.dumps(value))
        elif value is not node.GetNodeReference(name):
            node.SetNodeReferenceID(name, value and value.GetID())
            for other in _DRAWN_FOR.get(name, ()):  # or they would be applied, out of sight, to the next patient
                self[other] = None
        self._onChange()


def _parameterNode() -> Any:
    node = slicer.mrmlScene.GetSingletonNode(_MODULE, "vtkMRMLScriptedModuleNode")
    if node is None:
        node = slicer.vtkMRMLScriptedModuleNode()
        node.SetSingletonTag(_MODULE)
        node.SetModuleName(_MODULE)
        node.SetName(_MODULE)
        slicer.mrmlScene.AddNode(node)
    return node

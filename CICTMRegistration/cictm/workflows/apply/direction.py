"""Noticing an input that lies on the target scan already, such as an MNI atlas that is sent into MNI space."""

from cictm import resources
from cictm.io.images import read_grid
from cictm.io.input_space import SAME, Lattice, kinship
from cictm.workflows.apply.directed_result import DirectedResult


def doubt(way: DirectedResult) -> str:
    """The notice for such an input."""
    remedy = "leave out --inverse" if way.source == "fixed" else "add --inverse"
    return (
        f"This is probably the wrong direction: the input seems to lie on the {way.target} scan already. "
        f"To carry it in the other direction, {remedy}."
    )


def leads_into_mni(way: DirectedResult) -> bool:
    """Whether the target scan has the grid of the bundled template, and the source scan does not."""
    grids = read_grid(resources.TEMPLATE, "template"), way.source_grid, way.target_grid
    template, source, target = (Lattice(grid.shape, grid.matrix) for grid in grids)
    return kinship(target, template) == SAME and kinship(source, template) != SAME

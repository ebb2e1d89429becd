"""The stages of one registration in their order, and the choices that depend on the type of pair."""

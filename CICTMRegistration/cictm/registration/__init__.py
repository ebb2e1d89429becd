"""The numerical methods: similarity, linear and deformable optimisation, regularisation, inversion, fold test."""

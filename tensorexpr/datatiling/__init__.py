"""Data tiling: contractions on packed operands, with layouts chosen for each target."""

"""How much of a slice every backend can hold at once. Planners choose their passes by this.

These are promises that the backends keep, and the GPU's registers set them. What only changes a
kernel's speed is in backends/cuda/tuning.py.
"""

SHORTEST_ROW = 32
"""A shorter block has too little work to be treated as a row of its own."""
LONGEST_BAND = 128
"""The most rows of a column that can be read, measured and converted in one pass."""
LONGEST_HELD_ROW = 32768
"""The most elements of a row that can be read, measured and converted in one pass."""
LONGEST_TURNED_ROW = 128
"""The same limit for a row of a transposed matrix."""

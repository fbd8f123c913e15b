"""Matrix products and convolutions.

The right operand is packed into panels (`panels`, `packing`). A task copies some rows of the left operand into scratch
memory (`rows`), multiplies them by one panel after another in registers (`tile`), and hands each finished tile to an
epilogue (`blocked`, `output`). `winograd`, `stem`, `depthwise` and `unpacked` serve the cases that this would serve
badly, and `bands` joins layers. A model of the processor (`costs`) lets the rules (`matmul`, `convolution`) choose
among them and divide the work. `quantized` finds the layers of bytes, which `integer` sums.
"""

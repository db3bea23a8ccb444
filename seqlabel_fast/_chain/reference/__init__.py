"""The plain definitions of the operations, in differentiable PyTorch and the widest dtype.

TorchScript compiles the loss and Viterbi from here, and ONNX takes the lattice and single steps.
"""

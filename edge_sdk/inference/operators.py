"""The ONNX operators that a device runs, and where a picture may flow through them.

Whatever derives from the picture stays a float, and never becomes a shape, an index or a condition. So no picture
can choose how much work a graph does or make it fail: an integer division can even kill the process. Its one way
through integers is to be rounded on a fixed scale, straight into a matrix product.
"""

ALL = range(1 << 20)

# By operator, the inputs that may derive from the picture.
PICTURE_INPUTS: dict[bytes, range] = {
    **dict.fromkeys(
        b"""Abs Add AveragePool BatchNormalization Cast Ceil Clip Concat Conv Cos DepthToSpace Div Einsum Elu Erf Exp
        Flatten Floor Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity InstanceNormalization
        LayerNormalization LeakyRelu Log LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mul Neg PRelu Reciprocal
        Relu Round Shape Sigmoid Sin Softmax Softplus SpaceToDepth Sqrt Sub Sum Tanh Transpose""".split(),
        ALL,
    ),
    **dict.fromkeys(
        b"""DequantizeLinear Expand Gather GatherElements GatherND Pad Pow QuantizeLinear ReduceL2 ReduceMax ReduceMean
        ReduceMin ReduceSum Reshape Resize Slice Split Squeeze Tile Unsqueeze""".split(),
        range(1),
    ),
    b"Where": range(1, 3),
    **dict.fromkeys(
        b"And Constant ConstantOfShape Equal Greater GreaterOrEqual Less LessOrEqual Mod Not Or Range".split(), range(0)
    ),
}

TAKE_BYTES = frozenset((b"Cast", b"Shape", b"Transpose"))  # all that may touch the picture before it is cast
ONE_OUTPUT = frozenset((b"BatchNormalization", b"MaxPool"))  # their others are running statistics and indices

# The only operator that may read what these give. onnxruntime fuses DequantizeLinear with whatever reads it, so any
# other reader would bring in an integer kernel of its own.
ONLY_READER = {b"QuantizeLinear": b"DequantizeLinear", b"DequantizeLinear": b"Gemm"}
LAST_INTEGER_OPSET = 18  # in later ones those two also take other widths and kinds of number

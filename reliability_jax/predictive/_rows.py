"""Shape rules that keep (n,) against (n, 1) from turning into an (n, n) result."""

import jax

from reliability_jax._numerics.checks import Shape, broadcast_shape, broadcast_to, describe_shapes


def broadcast_parameters(**parameters: jax.Array) -> list[jax.Array]:
    """Broadcast a distribution's parameters, one of which must have the full shape already."""
    shapes = {name: value.shape for name, value in parameters.items()}
    shape = broadcast_shape(**shapes)
    if shape not in shapes.values():
        raise ValueError(f"shapes do not describe the same rows: {describe_shapes(**shapes)}")
    return [broadcast_to(value, shape) for value in parameters.values()]


def shape_with_targets(predictions: Shape, y: Shape) -> Shape:
    """The shape of a result for each row: the last axes must agree, and the others broadcast."""
    if predictions and y and predictions[-1] != y[-1]:
        raise ValueError(
            f"the predictions have shape {predictions} and y has shape {y}: "
            "the last axis of both must be the rows"
        )
    return broadcast_shape(predictions=predictions, y=y)

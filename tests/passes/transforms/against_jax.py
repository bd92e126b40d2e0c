"""The gradients of one transformer block, written once, from JAX and from the RTL."""

import jax
import numpy as np

import accy

TOKENS, WIDTH, HEADS, HIDDEN = 6, 8, 2, 16
SHAPES = {"x": (TOKENS, WIDTH), "gain": (WIDTH,), "shift": (WIDTH,), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
SHAPES |= dict.fromkeys("qkvo", (WIDTH, WIDTH))


def block(softmax, erf, where):
    def loss(x, gain, shift, up, down, q, k, v, o):
        def normalised(h):
            centred = h - h.mean(-1, keepdims=True)
            return centred / ((centred**2).mean(-1, keepdims=True) + 1e-5) ** 0.5 * gain + shift

        queries, keys, values = ((normalised(x) @ w).reshape(TOKENS, HEADS, -1).transpose(1, 0, 2) for w in (q, k, v))
        scores = where(np.tri(TOKENS, dtype=bool), queries @ keys.mT / (WIDTH / HEADS) ** 0.5, -np.inf)
        x = x + (softmax(scores) @ values).transpose(1, 0, 2).reshape(TOKENS, WIDTH) @ o
        h = normalised(x) @ up
        return ((x + (0.5 * h * (1 + erf(h / 2**0.5))) @ down) ** 2).mean()

    return loss


random = np.random.default_rng(0)
inputs = {name: random.standard_normal(shape, np.float32) / 2 for name, shape in SHAPES.items()}
theirs = jax.jit(jax.grad(lambda given: block(jax.nn.softmax, jax.lax.erf, jax.numpy.where)(**given)))(inputs)
types = {name: accy.f32(shape) for name, shape in SHAPES.items()}
gradient = accy.program(**types)(block(accy.softmax, accy.erf, accy.where)).grad()
for target in ("ref", "gpu", "vulkan"):
    ours = gradient.run(inputs, target)
    for name in SHAPES:
        assert abs(theirs[name]).max() > 0.01
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-6, err_msg=f"{name} on {target}")

"""One small call of every public pure function, for the contract test."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import reliability_jax as rj

ROWS = 12
LABELS = np.arange(ROWS) % 3
FLAGS = np.arange(ROWS) % 2


class Data(NamedTuple):
    """Every call is mapped over these, and differentiated in them."""

    X: jax.Array
    y: jax.Array
    logits: jax.Array
    images: jax.Array
    scale: jax.Array

    @staticmethod
    def drawn(seed, dtype):
        random = np.random.default_rng(seed)
        X, noise, logits = (random.standard_normal(s) for s in ((ROWS, 2), ROWS, (ROWS, 3)))
        images, scale = random.uniform(0.1, 0.9, (2, 8, 8, 3)), random.uniform(0.5, 0.9)
        parts = X, X[:, 0] + 0.5 * noise, logits + np.eye(3)[LABELS], images, scale
        return Data(*(jnp.asarray(part, dtype) for part in parts))

    @property
    def normal(self):
        return rj.Normal(self.X[:, 0], self.scale)

    @property
    def vectors(self):
        return rj.Samples(self.logits.reshape(-1, 2, 2), event_shape=(2,))

    @property
    def classes(self):
        return rj.Categorical(logits=self.logits)

    @property
    def shifted(self):
        return rj.Categorical(logits=self.logits[2:])

    @property
    def kernel(self):
        return rj.gp.Matern52(self.scale)

    @property
    def joint(self):
        arguments = {"x": self.X, "y": self.y, "prior_std": self.scale}
        return rj.log_joint(rj.models.linear, arguments, rows=("x", "y"))

    @property
    def gaussian(self):
        return rj.GaussianPosterior(self.joint, self.X[0], self.scale)

    @property
    def classifier(self):
        """A function from inputs to logits, with inputs and labels for it."""
        return lambda x: jnp.dot(x, self.logits[:2], precision="highest"), self.X, LABELS


# By public name: a function of a key and the data, and whether it has a gradient.
CALLS = {}
# A forward pass takes the precision of whoever calls it.
MAY_ROUND = ("bnn.mlp", "bnn.cnn", "bnn.resnet")


def add(package, names, call, *, gradient=True):
    """`call(function, key, data)`, for each of the names."""
    for name in names.split():
        function = getattr(getattr(rj, package) if package else rj, name)
        CALLS[f"{package}.{name}".lstrip(".")] = partial(call, function), gradient


def described(predictive, key, y):
    return predictive.log_prob(y), predictive.sample(key, 2), rj.uncertainty(predictive)


def described_real(predictive, key, y):
    return described(predictive, key, y), predictive.cdf(y), predictive.quantile(0.3)


add("", "Normal", lambda f, k, d: described_real(f(d.X[:, 0], d.scale), k, d.y))
add("", "StudentT", lambda f, k, d: described_real(f(5 + d.scale, d.X[:, 0], d.scale), k, d.y))
add("", "Quantiles", lambda f, k, d: described_real(f(d.logits, [0.1, 0.5, 0.8]), k, d.y))
add("", "Categorical", lambda f, k, d: described(f(logits=d.logits), k, LABELS))
add("", "Mixture", lambda f, k, d: described_real(f(rj.Normal(d.logits.T, d.scale)), k, d.y))
add("", "Samples", lambda f, k, d: (f(d.logits.T).quantile(0.3), f(d.logits.T).sample(k, 2)))
add("", "uncertainty", lambda f, k, d: f(d.classes))
add("", "take_rows", lambda f, k, d: f(d.normal, np.array([3, 1])))
add("", "permutation", lambda f, k, d: d.y[f(k, ROWS)])
add("", "log_joint", lambda f, k, d: d.joint.log_density(d.joint.init(k)))
add("", "GaussianPosterior", lambda f, k, d: d.gaussian.sample(k, 3))
add("", "predict", lambda f, k, d: f(k, d.gaussian, d.joint, {"x": d.X[:3]}, draws=4))


def density(model, key, **arguments):
    joint = rj.log_joint(model, arguments)
    return joint.log_density(joint.init(key))


add("models", "linear", lambda f, k, d: density(f, k, x=d.X, y=d.y, noise_std=d.scale))
add("models", "normal_gamma", lambda f, k, d: density(f, k, x=d.X, y=d.y, ridge=d.scale))
add("models", "normal_mean", lambda f, k, d: density(f, k, y=d.y, prior_std=d.scale))
add("models", "logistic", lambda f, k, d: density(f, k, x=d.X, y=FLAGS))
add("models", "softmax", lambda f, k, d: density(f, k, x=d.X, y=LABELS, classes=3))
add("models", "beta_bernoulli", lambda f, k, d: density(f, k, y=FLAGS, a=d.scale))

add("risk", "expected asymptotic", lambda f, k, d: f(8, 4, d.scale, noise_std=d.scale))
add("risk", "sample", lambda f, k, d: f(k, 8, 4, d.scale, trials=3, noise_std=d.scale))
add("risk", "optimal_ridge", lambda f, k, d: f(8, 4, noise_std=d.scale, input_noise_std=0.5))
add("risk", "logistic", lambda f, k, d: f(8, 4, prior_std=d.scale, input_noise_std=d.scale))
add("risk", "conditional", lambda f, k, d: f(d.X, d.y[:2], d.scale, noise_std=0.5, id_cov=1.0))


def used(posterior, key, *new):
    return posterior.log_evidence, posterior.sample(key, 2), posterior.predict(*new)


add("exact", "ridge cross_validate", lambda f, k, d: f(d.X, d.y, d.scale))
add("exact", "linear", lambda f, k, d: used(f(d.X, d.y, prior_std=d.scale, noise_std=0.5), k, d.X))
add("exact", "linear_by_evidence", lambda f, k, d: used(f(d.X, d.y), k, d.X))
add("exact", "normal_gamma", lambda f, k, d: used(f(d.X, d.y, ridge=d.scale, a=2, b=1), k, d.X))
add("exact", "normal_mean", lambda f, k, d: used(f(d.y, noise_std=d.scale, prior_std=1), k))
add("exact", "beta_bernoulli", lambda f, k, d: used(f(FLAGS, a=d.scale), k))

_REAL = "nll crps rmse coverage interval_score pit quantile_calibration_error"
_BINNED = "ece debiased_ece max_calibration_error reliability_curve smooth_ece"
add("metrics", _REAL, lambda f, k, d: f(d.normal, d.y))
add("metrics", f"accuracy brier top_label {_BINNED}", lambda f, k, d: f(d.classes, LABELS))
add("metrics", "confusion_matrix precision recall auc", lambda f, k, d: f(d.classes, LABELS))
add(
    "metrics",
    "estimated_error",
    lambda f, k, d: (f(d.classes, LABELS, d.shifted), f(d.normal, d.y, rj.Normal(d.y, 1.0))),
)
add(
    "metrics",
    "worst_slice",
    lambda f, k, d: [f(d.y > 0, LABELS, count=3, expected=e) for e in (None, d.y**0 * d.scale / 9)],
    gradient=False,
)
add("metrics", "from_rows", lambda f, k, d: f(lambda p, y: abs(y - p.mean))(d.normal, d.y))
add("metrics", "energy_score", lambda f, k, d: f(d.vectors, d.X[:2]))
add("metrics", "interval_width", lambda f, k, d: f(d.normal))
add("metrics", "auroc aupr fpr_at_tpr", lambda f, k, d: f(d.y, FLAGS))
add("ood", "max_logit energy", lambda f, k, d: f(d.logits))
add("ood", "mahalanobis", lambda f, k, d: f(d.X[:3] + 1, d.X, LABELS))
add("ood", "nearest_neighbour", lambda f, k, d: f(d.X[:3] + 1, d.X, k=2))
add("metrics", "aurc risk_coverage", lambda f, k, d: f(d.y, d.X[:, 0] ** 2))
add("metrics", "bootstrap", lambda f, k, d: f(k, rj.metrics.rmse, d.normal, d.y, draws=20))
add("metrics", "calibration_test", lambda f, k, d: f(k, d.classes, LABELS, draws=9))

_CURVES = "temperature platt isotonic histogram"
add("calibrate", _CURVES, lambda f, k, d: f(d.classes, LABELS)(d.classes).probs)
add(
    "calibrate",
    "label_shift",
    lambda f, k, d: (
        f(d.classes, LABELS, d.shifted)(d.shifted).probs,
        jax.lax.stop_gradient(f(d.classes, LABELS, d.shifted, method="em")),
    ),
)
add("calibrate", "variance_scaling quantile", lambda f, k, d: f(d.normal, d.y)(d.normal).cdf(0.0))


def _by_mean_square(predictive, y, weights):
    return rj.calibrate.VarianceScaling(True, jnp.average(y**2, weights=weights))


add("calibrate", "fitted", lambda f, k, d: f(_by_mean_square, d.normal, d.y)(d.normal).cdf(0.0))
add("conformal", "threshold", lambda f, k, d: f(d.y, 0.3))
add(
    "conformal",
    "split",
    lambda f, k, d: (
        f(d.normal, d.y, alpha=0.3)(d.normal),
        f(d.classes, LABELS, alpha=0.3, class_ratios=d.images[0, 0, 0]).threshold,
    ),
)
add(
    "conformal",
    "selective",
    lambda f, k, d: f(d.y, d.y > 1, [0.0, 1.0], max_error=d.scale, certainty=0.8),
    gradient=False,
)
add(
    "conformal",
    "adaptive",
    lambda f, k, d: f(d.normal, d.y, alpha=0.3).update(d.normal, -d.y),
    gradient=False,
)
add("conformal", "stated", lambda f, k, d: (f(d.normal, alpha=0.3), f(d.classes, alpha=0.3)))
add("conformal", "at_threshold", lambda f, k, d: f(d.normal, d.scale, alpha=0.3))
add("conformal", "density_ratio", lambda f, k, d: f(d.X, d.logits[:, :2])(d.X))
add("conformal", "effective_sample_size", lambda f, k, d: f(d.y**2))

_KERNELS = "RBF Matern12 Matern32 Matern52 Periodic RationalQuadratic"
add("gp", _KERNELS, lambda f, k, d: f(d.scale)(d.X, d.X))
add("gp", "Constant Linear", lambda f, k, d: f(amplitude=d.scale)(d.X, d.X))
add("gp", "Sum Product", lambda f, k, d: f(d.kernel, rj.gp.Linear(amplitude=d.scale))(d.X, d.X))
add("gp", "condition", lambda f, k, d: f(d.kernel, d.X, d.y, noise_std=0.5).predict(d.X))
add("gp", "classify", lambda f, k, d: f(d.kernel, d.X, FLAGS).predict(d.X))
add("gp", "by_evidence", lambda f, k, d: f(d.kernel, d.X, d.y, noise_std=0.5).log_evidence)
add("gp", "inducing_points", lambda f, k, d: f(d.kernel, d.X, 3))


def fitting(**options):
    def call(method, key, data):
        fit_key, draw_key = jax.random.split(key)
        posterior, info = method(fit_key, data.joint, **options)
        return posterior.sample(draw_key, 2), info.ok

    return call


# Adam would blow up the rounding of a gradient that is 0, as it is at this model's start.
_PLAIN = {"steps": 20, "optimizer": optax.sgd(0.01)}
_SHORT = {"chains": 2, "warmup": 20, "draws": 8}
add("infer", "map_estimate laplace", fitting())
add("infer", "vi", fitting(**_PLAIN))
add("infer", "information_projection", fitting(**_PLAIN, starts=2), gradient=False)
add(
    "infer",
    "moment_projection",
    fitting(method=partial(rj.infer.importance, draws=100)),
    gradient=False,
)
add("infer", "pathfinder", fitting(paths=2, check_draws=100), gradient=False)
add("infer", "importance smc", fitting(draws=100), gradient=False)
add("infer", "nuts hmc mclmc sgld sghmc", fitting(**_SHORT), gradient=False)
add(
    "",
    "as_fit",
    lambda f, k, d: f((d.gaussian, rj.infer.Info.judged({})), d.joint).predictive(k, d.X[:2]).mean,
)
add("infer", "elbo", lambda f, k, d: f(k, d.gaussian, d.joint, draws=4))
add("infer", "kl", lambda f, k, d: f(d.gaussian, rj.GaussianPosterior(d.joint, d.X[1], 1.0)))
add("infer", "diagnose", lambda f, k, d: f(d.logits.T), gradient=False)
add("infer", "loo", lambda f, k, d: f(k, d.gaussian, d.joint, draws=100), gradient=False)
add(
    "infer",
    "elpd_difference",
    lambda f, k, d: f(
        *(rj.infer.loo(o, d.gaussian, d.joint, draws=100) for o in jax.random.split(k))
    ),
    gradient=False,
)
add(
    "infer",
    "compare",
    lambda f, k, d: f(k, d.gaussian, d.joint, d.gaussian, draws=9),
    gradient=False,
)
add("infer", "prior_predictive_check", lambda f, k, d: f(k, d.joint, jnp.mean, draws=4))
add(
    "infer",
    "posterior_predictive_check",
    lambda f, k, d: f(k, d.gaussian, d.joint, jnp.mean, draws=4),
)

_NETWORK = rj.bnn.mlp(1, [3], activation=jnp.tanh, dropout=0.1)


def training(**options):
    def call(method, key, data):
        fit_key, predict_key = jax.random.split(key)
        problem = _NETWORK, rj.bnn.Gaussian(0.5), data.X, data.y
        fitted, info = method(fit_key, *problem, epochs=2, **options)
        return fitted.predict(predict_key, data.X, collapse=True), info.ok

    return call


def forward(network, key, x):
    init_key, dropout_key = jax.random.split(key)
    return network.apply(*network.init(init_key, x), x, key=dropout_key, train=True)[0]


add("bnn", "single ensemble dropout vi laplace", training(), gradient=False)
add("bnn", "ivon", training(), gradient=False)
add("bnn", "swag", training(batch_size=4, snapshots=2, draws=2), gradient=False)
add("bnn", "mcmc sgmcmc", training(**_SHORT, thin=1), gradient=False)
add("bnn", "mlp", lambda f, k, d: forward(f(2, [3], dropout=0.1), k, d.X))
add("bnn", "features", lambda f, k, d: f(_NETWORK, _NETWORK.init(k, d.X)[0], d.X))
add("bnn", "cnn", lambda f, k, d: forward(f(2, [2], [3]), k, d.images))
add("bnn", "resnet", lambda f, k, d: forward(f(2, [1], 2), k, d.images))

add("attacks", "fgsm", lambda f, k, d: f(*d.classifier, eps=d.scale), gradient=False)
add("attacks", "pgd", lambda f, k, d: f(k, *d.classifier, eps=d.scale, steps=2), gradient=False)
add(
    "attacks", "square", lambda f, k, d: f(k, *d.classifier, eps=d.scale, queries=4), gradient=False
)
add("attacks", "robust_accuracy", lambda f, k, d: f(k, *d.classifier, eps=d.scale), gradient=False)
add("attacks", "averaged", lambda f, k, d: f(k, partial(rj.corrupt.input_noise, std=0.1), 3)(d.X))
add(
    "attacks",
    "linear_robust_rows",
    lambda f, k, d: f(d.logits[:2], d.y[:3], d.X, LABELS, eps=0.1),
    gradient=False,
)
add(
    "attacks",
    "adversarial_training",
    lambda f, k, d: f(k, d.X, LABELS, d.classifier[0], eps=d.scale, steps=2),
    gradient=False,
)

add("corrupt", " ".join(rj.corrupt.NAMES), lambda f, k, d: f(k, d.images, 2), gradient=False)
add(
    "corrupt",
    "from_image",
    lambda f, k, d: f(lambda key, x, level: x / (1 + level))(k, d.images, 2),
)
add("corrupt", "apply", lambda f, k, d: f(k, d.images, "contrast", 2))
add("corrupt", "input_noise scale_drift drop_features", lambda f, k, d: f(k, d.X, d.scale))
add("corrupt", "mce", lambda f, k, d: f(d.images[0, 0], d.images[1, 0]))
add("corrupt", "relative_mce", lambda f, k, d: f(*d.images[:, 0], clean=0.1, baseline_clean=0.05))

_PAIR = np.array([0, 2])
add("augment", "flip crop noise", lambda f, k, d: f(k, d.images, _PAIR))
add("augment", "mixup cutmix", lambda f, k, d: f(k, d.images, _PAIR, classes=3))
add("augment", "augmix", lambda f, k, d: f(k, d.images, _PAIR).views, gradient=False)
add("augment", "chain", lambda f, k, d: f(rj.augment.flip, rj.augment.noise)(k, d.images, _PAIR))
add("augment", "jensen_shannon", lambda f, k, d: f(d.logits.reshape(2, -1, 3)))
add(
    "augment",
    "noisy_feature_mixup",
    lambda f, k, d: f(k, d.X, LABELS, classes=3, layers=["input"]).y,
)

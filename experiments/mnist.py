"""Penrod et al. (2022) on MNIST, with Fashion-MNIST as OoD data, and KMNIST where it is found.

`--config.dataset.name=fashion_mnist` swaps the two. The `paper` preset has the settings of their
Appendices A and B.1 and of Table 2; those that the paper leaves out are marked "ours". The default
narrows the network and trains briefly, so that it suits two CPU cores. `table2`, `rates` and
`proxies` test explanations of Table 2, and suit them too. `extremes` takes an hour or two.
"""

from ml_collections import ConfigDict

from uqjax.study import new_config

PRESETS = ("smoke", "paper", "extremes", "table2", "rates", "proxies")
METHODS = (
    "deterministic",
    "deep_ensemble",
    "mc_dropout",
    "swag",
    "bnn_vi",
    "bnn_sghmc",
    "duq",
    "sngp",
)
DETECTORS = ("knn", "mahalanobis")  # Ours: scores of the plain network's features.

_PAPER_ATTACK = {"strengths": (25.0,), "steps": 50, "step_size": 0.1}
_PAPER_STEPS = {"mc_dropout": 0.06, "swag": 0.12, "sngp": 0.07}


def get_config(preset: str = "") -> ConfigDict:
    white_box = {"norm": "l2", "strengths": (1.0, 2.0), "steps": 10, "batch_size": 64}
    adaptive = {**white_box, "name": "adaptive", "steps": 20, "num_examples": 500}
    config = new_config(
        num_seeds=1,
        bootstrap=200,
        dataset={"name": "mnist", "ood": None, "num_validation": 2000},
        backbone={"name": "cnn", "features": (16, 32, 32)},
        training={"learning_rate": 1e-2, "schedule": "cosine", "epochs": 2, "batch_size": 64},
        proxy_training={"epochs": 2},
        methods=METHODS,
        method={
            "deterministic": {"detectors": DETECTORS},
            "deep_ensemble": {"size": 5},
            "mc_dropout": {"rate": 0.1, "num_samples": 20},
            "swag": {
                "explore_epochs": 3,
                "explore_learning_rate": 0.01,
                "rank": 3,
                "num_samples": 20,
                "batch_norm_examples": 2048,
                "training": {"epochs": 1},
            },
            "bnn_vi": {"initial_scale": 0.01, "num_samples": 20},
            "bnn_hmc": {
                "last_layer": True,
                "num_warmup": 150,
                "num_samples": 20,
                "max_tree_depth": 5,
            },
            "bnn_sghmc": {
                "cycle_epochs": 1,
                "num_samples": 6,
                "batch_norm_examples": 2048,
                "training": {"epochs": 1},
            },
            "duq": {
                "centroid_size": 32,
                "length_scale": 0.3,
                "centroid_decay": 0.99,
                "gradient_penalty": 0.05,
                "training": {"learning_rate": 3e-3},
            },
            "sngp": {
                "norm_bound": 6.0,
                "normalize": True,
                "num_features": 512,
                "num_samples": 20,
                "backbone": {"residual": True},
            },
            "vib": {"embedding_size": 32},
            "meib": {"embedding_size": 32},
        },
        tasks={
            "clean": {},
            "ood": {},
            "selective": {},
            "cost": {},
            "gradients": {},
            "corruption": {"num_examples": 500},
        },
        attacks={
            "proxy_pgd": {
                "strengths": (25.0,),
                "steps": 50,
                "proxy_accuracy": 0.05,  # The mean of the paper's Table 2.
                "num_examples": 500,
                "num_queries": 10000,
                "num_tuning": 128,
            },
            "pgd": {**white_box, "num_examples": 500},
            **{f"adaptive_{s}": {**adaptive, "strengths": (2.0,), "score": s} for s in DETECTORS},
        },
        claims=("mnist",),
    )
    if preset == "paper":
        _use_paper_settings(config)
    if preset == "extremes":
        _keep_extremes(config)
    if preset == "table2":
        _vary_distances(config)
    if preset == "rates":
        _vary_rates(config)
    if preset == "proxies":
        _vary_proxies(config)
    if preset == "smoke":
        _shrink(config)
    return config


def _use_paper_settings(config: ConfigDict) -> None:
    # Ours: five seeds for the paper's one run, and the 2,000 images held out for validation.
    config.update(num_seeds=5, bootstrap=0, estimate_time=True)
    config.backbone.features = (64, 128, 128)
    sgd = {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 1e-5, "learning_rate": 1e-5}
    config.training = {**sgd, "epochs": 5, "batch_size": 32}
    # Ours: the proxy's recipe, and the epochs of every method but the ensemble.
    config.proxy_training = {
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "weight_decay": 0.0,
        "batch_size": 64,
    }
    method, own = config.method, {"weight_decay": 0.0, "epochs": 30}
    method.deep_ensemble.size = 30
    method.mc_dropout.num_samples = 100
    method.mc_dropout.training = {
        **own,
        "optimizer": "adam",
        "learning_rate": 1e-4,
        "batch_size": 256,
    }
    method.swag = {
        "explore_epochs": 30,
        "explore_learning_rate": 0.1,
        "rank": 10,
        "num_samples": 30,
    }
    method.bnn_vi = {  # Its prior and its 30 samples are the defaults, and ours.
        "training": {**own, "optimizer": "rmsprop", "learning_rate": 1e-4, "batch_size": 64}
    }
    method.bnn_sghmc = {  # All ours: the paper has no such method.
        "cycle_epochs": 5,
        "num_samples": 30,
        "training": {"optimizer": "adam", "learning_rate": 1e-3, "batch_size": 64},
    }
    method.duq = {  # The kernel and the batch size are those of van Amersfoort et al. (2020).
        "centroid_size": 256,
        "length_scale": 0.1,
        "centroid_decay": 0.999,
        "gradient_penalty": 0.05,
        "training": {"learning_rate": 1e-4, "epochs": 30, "batch_size": 128},
    }
    # The features, and the layer norm before them, are those of Liu et al. (2020).
    method.sngp.update(norm_bound=1.0, num_features=1024, num_samples=10)
    method.sngp.training = {**own, "learning_rate": 0.01, "batch_size": 64}
    config.tasks.corruption.num_examples = None
    config.attacks.proxy_pgd = {**_PAPER_ATTACK, "num_examples": None}
    for name, step in _PAPER_STEPS.items():
        method[name].attacks = {"proxy_pgd": {"step_size": step}}
    # Ours, like the corruptions: the paper has no white-box attack.
    config.attacks.pgd.update(strengths=(0.5, 1.0, 2.0, 3.0), steps=40, batch_size=256)
    for name in DETECTORS:
        config.attacks[f"adaptive_{name}"].update(config.attacks.pgd, steps=80)


def _keep_extremes(config: ConfigDict) -> None:
    """One seed of `paper`, for the best and the worst single network of Table 2."""
    _use_paper_settings(config)
    config.update(num_seeds=1, bootstrap=200, methods=("mc_dropout", "swag"), claims=())
    config.update(estimate_time=False)
    config.dataset.ood, config.tasks = (), {"clean": {}}
    # What the paper leaves open is smaller than in `paper`, to suit two CPU cores.
    config.method.mc_dropout.training.epochs = 10
    config.method.swag.batch_norm_examples = 8192
    radii = (1.82, 3.52, 25.0)  # The roots of their distances in Table 2, and its radius.
    sizes = {"num_examples": 1000, "num_queries": 10_000}
    config.attacks = {"proxy_pgd": {**_PAPER_ATTACK, **sizes, "strengths": radii}}


def _vary_distances(config: ConfigDict) -> None:
    """Table 2's methods on the default network, each attacked at every distance."""
    six = ("bnn_vi", "deep_ensemble", "mc_dropout", "swag", "duq", "sngp")
    config.update(num_seeds=3, methods=six, claims=("mnist_table2",))
    config.dataset.update(ood=(), num_train=30_000, num_validation=500, num_test=1000)
    config.tasks = {"clean": {}}
    config.method.deep_ensemble.size = 3
    for name in ("bnn_vi", "mc_dropout", "swag", "sngp"):
        config.method[name].num_samples = 8

    sizes = {"name": "proxy_pgd", "num_examples": 300, "num_queries": 10_000}
    published = (2.7, 3.3, 4.18, 8.74, 10.92, 12.41)  # Table 2's last column, and its roots.
    radii = sorted({*published, *(round(distance**0.5, 2) for distance in published)})
    config.attacks = {
        "proxy_distances": {**sizes, "strengths": tuple(radii), "steps": 10},
        "proxy_raw": {**sizes, **_PAPER_ATTACK, "raw_gradient": True},
    }
    for name, step in _PAPER_STEPS.items():
        config.method[name].attacks = {"proxy_raw": {"step_size": step}}


def _vary_rates(config: ConfigDict) -> None:
    """The three methods that the paper trains with SGD at a tiny rate, on its network."""
    _use_paper_settings(config)
    three = ("deep_ensemble", "swag", "duq")
    config.update(num_seeds=3, bootstrap=200, estimate_time=False, claims=("mnist_rates",))
    config.dataset.update(ood=(), num_train=12_000, num_validation=300, num_test=1000)
    config.methods, config.tasks = three, {"clean": {}}
    # At such rates SGD goes as far as their sum. These 375 steps have the sums of five full epochs
    # at 1e-5 and, for DUQ, at 1e-4.
    config.training.update(learning_rate=2.4e-4, epochs=1)
    config.proxy_training.epochs = 1
    method = config.method
    method.deep_ensemble.size = 2
    method.swag.update(explore_epochs=2, rank=2, num_samples=4, batch_norm_examples=1024)
    method.duq.update(centroid_decay=0.994)
    method.duq.training.update(learning_rate=6e-4, epochs=1, batch_size=32)
    for name in three:
        method[name].attacks = {}
        # The rate of van Amersfoort et al. (2020).
        method[name].also = {"training": {"learning_rate": [0.05], "schedule": "cosine"}}

    attack = {"name": "proxy_pgd", "num_examples": 200, "num_queries": 6000, "steps": 10}
    config.attacks = {"proxy_distances": {**attack, "strengths": (2.04, 3.3, 4.18, 10.92)}}


def _vary_proxies(config: ConfigDict) -> None:
    """The ensemble under Table 2's own attack. Run it again with each `proxy_backbone`."""
    config.update(num_seeds=3, methods=("deep_ensemble",), claims=(), tasks={"clean": {}})
    config.dataset.update(ood=(), num_train=12_000, num_validation=300, num_test=1000)
    config.method.deep_ensemble.size = 3
    config.proxy_training.update(learning_rate=1e-3, schedule="constant")
    radii = (3.3, 25.0)  # The root of its distance in Table 2, and that table's radius.
    config.attacks = {"proxy_pgd": {**_PAPER_ATTACK, "strengths": radii, "num_examples": 300}}


def _shrink(config: ConfigDict) -> None:
    config.bootstrap = 20
    config.dataset.update(num_train=512, num_validation=64, num_test=64)
    config.backbone.features = (4, 8)
    config.training.epochs = config.proxy_training.epochs = 1
    method = config.method
    method.deep_ensemble.size = 2
    method.swag.update(explore_epochs=2, rank=2, batch_norm_examples=128)
    method.bnn_hmc.update(num_warmup=20, max_tree_depth=3)
    method.bnn_sghmc.batch_norm_examples = 128
    method.sngp.num_features = 32
    for name in ("mc_dropout", "swag", "bnn_vi", "bnn_hmc", "bnn_sghmc", "sngp"):
        method[name].num_samples = 4
    config.tasks.cost.num_examples = 64
    config.tasks.corruption.update(rotations=(45.0,), noises=(0.3,))
    config.attacks.proxy_pgd.update(steps=3, num_examples=16, num_tuning=16)
    config.attacks.pgd.update(strengths=(2.0,), steps=2, num_examples=16)
    for name in DETECTORS:
        config.attacks[f"adaptive_{name}"].update(config.attacks.pgd)

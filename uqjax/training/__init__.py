"""The one gradient loop, and the driver that runs any method's rounds on devices."""

from uqjax.training.driver import fit
from uqjax.training.inference import embed, predict
from uqjax.training.loop import Objective, gradient_method
from uqjax.training.recipe import Recipe

__all__ = ["Objective", "Recipe", "embed", "fit", "gradient_method", "predict"]

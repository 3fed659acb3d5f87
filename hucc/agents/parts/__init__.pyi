from .target_network import TargetNetwork as TargetNetwork
from .temperature import Temperature as Temperature
from .value_heads import CategoricalHead as CategoricalHead
from .value_heads import QuantileHead as QuantileHead
from .value_heads import ScalarHead as ScalarHead
from .value_heads import ValueHead as ValueHead

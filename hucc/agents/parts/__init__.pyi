from .target_network import TargetNetwork as TargetNetwork

defaults:
  - gym
  - _self_

id: key_door:KeyDoor-v0
args:
  side: 5

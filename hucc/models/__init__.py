"""Network blocks, the nested model dict, and its optimisers."""

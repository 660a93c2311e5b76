"""The torch.distributed backend: permanent groups, over real ones that each generation replaces."""

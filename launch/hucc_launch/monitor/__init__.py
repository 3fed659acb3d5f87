"""The live Visdom page, which gets its data from run folders."""

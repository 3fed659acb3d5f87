"""The live Visdom page. It knows only run folders."""

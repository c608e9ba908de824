"""Times the network against baselines set up as the research programs are."""

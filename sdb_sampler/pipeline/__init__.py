"""From images to samples: the decoded data set, the one generator, and what is written from it."""

"""One folder for each kind of model, behind the `Model` protocol, and the parts that they share."""

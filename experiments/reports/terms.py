"""What the words of a report mean. A page explains each where it first uses it."""

TERMS = {
    "SPL": "Success weighted by path length: the shortest path over the steps taken, and 0 for a "
    "failure. 1 is perfect.",
    "A3C": "Asynchronous advantage actor-critic: a way to learn from reward, by trial and error.",
    "Siamese": "This layer reads the view and the goal apart, with the same weights.",
    "Fusion": "This layer joins the view and the goal.",
    "Homing": "A reference that learns nothing. It moves to whichever neighbouring place looks "
    "most like the goal.",
    "Ridge regression": "A linear decoder. It is tested on data that it has not learned from.",
    "Bayesian": "This decoder matches the activity to rate maps, so it can read place and grid "
    "codes.",
    "MLP": "A small neural network as the decoder, with the paper's settings.",
    "Untrained": "The same network before training.",
    "Shuffled": "The same activity with false poses.",
    "Constant guess": "The mean answer, which ignores the activity.",
    "Midpoint": "Does the mean of two places' codes stand for the place half way between them?",
    "Mid-bearing": "Does the mean of two views' codes stand for the heading half way between them?",
    "Distance R": "The correlation of distance in the code with distance in the world. A map "
    "has 1.",
    "Variance share": "How much of the activity's variance is due to that factor alone.",
    "Unique share": "Of the variance that a joint model of all the variables explains, the part "
    "that only this variable explains.",
    "Spatial information": "How much a unit's activity says of the position, in bits. Sparse units "
    "have much of it by chance, so compare it with the shuffled value.",
    "CKA": "Debiased centred kernel alignment: 1 if one code is a rotated and scaled copy of the "
    "other.",
    "t-SNE": "A flat picture of the code, in which alike activity lies close. Its axes mean "
    "nothing.",
    "Autocorrelogram": "The correlation of a rate map with itself at each shift. A grid cell's "
    "has a ring of six peaks.",
    "Path ratio": "The steps taken over the shortest path. 1 is perfect.",
    "Holm": "His correction keeps to 5% the chance of any false claim among many tests.",
}

"""Tuning constants of the default test, each with its unit and its reason.

A "score" is in χ² units. A "unit" is a row, or a cluster where rows are dependent. The
groups follow the stages of a test: samples, nuisance models, basis search, statistic and results.
"""

# Samples: common support
MIN_POOLED_ROWS = 4  # rows; fewer leave no residual degrees of freedom
MIN_CONTRAST_MASS = 0.05  # rows of information; below it the samples count as disjoint
MIN_COVERING_ROWS = 30  # reference rows that cover a region, however many batch rows it has
MAX_ABSORBED_OUTCOME = 0.2  # fraction; with more, a halved mean can go undetected
UNCOVERED_ODDS = 19  # odds of the batch, beyond its overall odds, at which a row is uncovered
SEPARATING_CHANGE_FRACTION = 0.6  # of the expected label changes; fewer name the feature
MAX_ROWS_FOR_RUNS_TEST = 4096  # rows; bounds its cost

# Samples: rare categories and classes
MAX_RARE_CATEGORY_ROWS = 4  # rows; a larger category keeps three quarters of its information
RANDOM_EFFECT_LIMIT = 1.5  # standardized outcome; one outlier cannot set a correlation
LABEL_CORRELATION_FACTOR = 3.0  # a category that predicts the label biases, not only adds noise
MAX_TESTED_CLASSES = 24  # each costs one fit

# Samples: missing values
MAX_IMPUTATION_COLUMNS = 48  # columns; those most related to the outcome
IMPUTATION_PENALTY = 1.0  # ridge on standardized columns; handles collinear indicators
IMPUTATION_OUTCOME_LIMIT = 4.0  # standardized outcome
IMPUTED_SHIFT_MARGIN = 2.0  # standard errors around the imputed shift that count as input shift
MIN_POINT_MASS = 0.25  # fraction of the rows that have the most frequent outcome
MIN_OFFSET_SCORE = 0.5  # standard errors of bias, from which the imputed shifts are worth a refit
MAX_OFFSET_SCORE_INCREASE = 2.0  # z-score of the mean shift; an offset that adds more is wrong
MAX_IGNORED_SHIFT = 0.1  # norm of the imputed shifts; above it a discrete y is tested in its mean

# Samples: duplicates and serial correlation
MIN_DISTINCT_ROWS = 12  # with fewer, a common divisor of their counts can be random
MAX_TIED_FRACTION = 0.1  # of the distinct rows, in a column that tells copies from ties
MIN_REPEAT_RATIO = 10.0  # to the repeats by chance, which dependent columns make more frequent
MIN_ROWS_FOR_SERIAL_TEST = 30  # rows
SERIAL_RESIDUAL_LIMIT = 2.5  # robust SDs; adjacent outliers cannot set the correlation
POOLED_SERIAL_SCORE = (
    2.7  # z-score; a correlation that stays below it barely raises the type I error
)
SINGLE_SERIAL_SCORE = 3.4  # z-score of one sample
SORTED_SIGN_BALANCE = 0.7  # mean sign of the changes of y; it is near 0 in a stationary series
BLOCK_LENGTH_FACTOR = 4.0  # integrated autocorrelation times
BLOCK_INFLATION = 0.6  # of the variance, times the autocorrelation time over the block length
BLOCK_REFITS = 2  # fits with blocks; the first shows dependence that row-wise terms absorbed
MIN_BLOCK_GROWTH = 1.3  # of the block length, that justifies another fit
MIN_BLOCKS = 10  # blocks; fewer could not give a p-value below 0.01

# Samples: a model's training rows as the reference
ERROR_RANK_SCORE = 2.0  # z-score of the errors' ranks, from which the cause is examined
LEAKAGE_SCORE = 3.0  # z-score of the correlation between training residuals and predictions
MIN_LEAKAGE_RATIO = 2.0  # of the error variances; a smaller one is tested as drift
MAX_INTERPOLATION_ERROR = 0.05  # of the batch's error variance
MIN_GENERALIZATION_ERROR = 0.3  # of the model-free error variance; an exact model has less

# Nuisance models: partitions
PARTITION_ROWS = 4096  # rows; the candidate terms of a partition fit in the processor's cache
MIN_ROWS_PER_FEATURE = 20  # per partition; keeps the leverage of wide tables low
CATEGORIES_PER_PARTITION = 128  # of one feature; the cost of a fit grows with their square
MIN_PARTITION_ROWS = 1024  # rows; smaller partitions would miss nonlinear terms
SPLIT_PILOT_ROWS = 1024  # rows that choose the feature to split on
MAX_CATEGORIES_FOR_LARGE_PARTITIONS = 14  # in all features; all their products are candidates
LARGE_PARTITION_ROWS = 65_536  # rows; for such tables, local fits add nothing

# Nuisance models: the saturated model
MIN_ROWS_FOR_SATURATED_MODEL = 2000  # rows; the parameters of all strata then cost under 2%
MAX_STRATA = 32  # distinct feature rows
MAX_CATEGORY_COMBINATIONS = 4096  # bounds the table in which strata are counted

# Nuisance models: the linear basis, outliers and leverage
GROSS_OUTLIER_LIMIT = 10.0  # standardized outcome; bounds the start of the Huber iteration
MAX_ROW_LEVERAGE = 0.95  # fraction; a row that the basis fits alone keeps a finite residual
MAX_LEVERAGE = 0.9  # fraction; bounds the variance correction of a nearly saturated fit
CORRELATION_LIMIT = 4.0  # robust SDs; one outlier cannot set a correlation between rows
MAX_COLUMN_RATIO = 0.75  # columns per row; beyond it the residuals have too few degrees of freedom
MAX_UNEXPLAINED_VARIANCE = 0.01  # fraction that principal components may omit without bias
MAX_FITTED_CATEGORIES = 1500  # indicators per feature; bounds the cost of a Gram matrix
MIN_SEPARATE_LEVEL_SCORE = 3.0  # z-score from which a mean shift is fitted as a term of its own

# Nuisance models: the propensity
MIN_PROBABILITY = 1 / 4096  # the resolution of the engines' Bernoulli draws
MIN_PENALTY = 0.3  # ridge on standardized columns; keeps a separated logistic fit finite
MIN_SHIFT_SIGNAL = 0.5  # excess χ² of the label over its expectation; below it ê is constant
NEWTON_TOLERANCE = 2.0  # squared standard errors; the projection is one more Newton step

# Nuisance models: generalized linear models of the outcome
MIN_OUTCOME_SIGNAL = 0.1  # excess χ² over its expectation; bounds the ridge penalty
IDENTITY_LINK_FLOOR = 0.1  # of the mean count; added before the log of a least-squares fit
MIN_EVENTS_PER_COLUMN = 1.0  # events; with fewer, the ridge penalty grows
MAX_COUNT_RATIO = 5.0  # of a very large count to its prediction; more is clipped for the fit
PEARSON_RESIDUAL_LIMIT = 4.0  # SDs; a few large counts cannot select a term
OUTCOME_NEWTON_TOLERANCE = 0.05  # squared standard errors

# Basis search: term selection
MAX_SEARCH_ITERATIONS = 4  # refits
MAX_SELECTION_ITERATIONS = 2  # refits that add selected terms; later ones add only bins
MAX_TERMS_PER_ITERATION = 12  # terms; the propensity weights are stale after more
MAX_ROWS_FOR_OUTCOME_TERMS = 800  # rows; beyond it, the outcome's score is scaled by this / rows
SCALE_SCORE_WEIGHT = 0.7  # absolute residuals are skewed, and matter less than the mean
MIN_LABEL_DISPERSION = 0.5  # of the binomial variance; separation leaves no pattern to find
MAX_NOISE_SHIFT = 4.0  # standard errors of mean shift that stay in the residuals for selection
WEAK_SCORE = 21.75  # score; a single term below it is not followed by another search
STRONG_SCORE = 29.0  # score; twice the selection threshold
MIN_PROPENSITY_STATISTIC = 3.0  # score; the least evidence that the propensity is nonlinear

# Basis search: small samples
SMALL_SAMPLE_ROWS = 320  # rows; below it thresholds fall, since omitted terms cause more bias
SMALL_SAMPLE_EXPONENT = 0.7  # of rows / SMALL_SAMPLE_ROWS, by which region thresholds fall
OMITTED_TERM_ROWS = 24  # rows; over the row count, the squared bias of a nonlinear fit in SEs

# Basis search: bins along one feature
BINNING_THRESHOLD = 17.4  # score; above the selection threshold, since every feature is tested
REPEAT_BINNING_THRESHOLD = 3.0  # score, for a feature that was flagged before terms were added
WINDOWS_PER_ROOT_ROW = 4.4  # windows per √rows; resolves patterns about as fine as the bins
MIN_BINNED_VARIANCE = 0.06  # fraction of residual variance; less does not justify the bins
BINS_PER_ROOT_ROW = 1.5  # bins per √rows; balances their bias and their leverage
MAX_BINS = 48  # bins; covers the half hours of a day

# Basis search: radial basis functions
CENTERS_PER_ROOT_UNIT = 2  # centers per √units; balances their bias and their leverage
MIN_UNITS_PER_CENTER = 7  # units; bounds the leverage in small samples
MIN_CENTERS = 4  # fewer centers add nothing to the linear terms
KMEANS_ITERATIONS = 2  # further iterations do not change the level
RADIAL_WIDTH = 5.0  # median squared distances to the nearest center; neighbors overlap smoothly
MAX_GRID_CANDIDATES = 8  # columns whose pairs are searched
MIN_GRID_GAIN = 0.035  # fraction of the label's variance that a further column must explain
GRID_OUTCOME_WEIGHT = 0.4  # relative to the label, in the choice of a pair of columns
GRID_CELL_PENALTY = 0.15  # per degree of freedom and row; prefers the coarser of two equal grids

# Basis search: regions. A gain is twice a log-likelihood ratio, so it is in χ² units too.
MAX_REGION_STAGES = 4  # searches, each given the regions of the earlier ones
MAX_PAIRED_FEATURES = 128  # columns whose products rank the features; bounds that cost
REGION_LABEL_STATISTIC = 7.0  # score of a candidate term for the label, to start the search
REGION_TOTAL_STATISTIC = 14.5  # score of that term for the label and the outcome together
MIN_REGION_BIAS = 0.2  # standard errors of bias that the term must account for
APPARENT_SHIFT_SCORE = 1.8  # z-score of a mean shift that an omitted region could have caused
MIN_REGION_GAIN = 6.0  # for each of the label and the outcome; one alone causes no bias
MIN_REGION_SCORE = 5.0  # gain minus penalty
MIN_CURVATURE_SCORE = 1.0  # z-score of the quadratic terms, from which a quadric is fitted
MIN_REGION_RESIDUAL = 1e-3  # fraction of variance; bounds the gain where a fit is exact
BOUNDARY_SELECTION_BIAS = 0.3  # standard errors; rows near a boundary are assigned by their noise

# Basis search: sigmoid regions
MAX_PLANE_FEATURES = 16  # columns
MAX_QUADRIC_FEATURES = 7  # columns; their squares and products are 28 parameters
MAX_CUBIC_FEATURES = 6  # columns; their monomials of degree 3 are 56 parameters
MIN_GAIN_PER_TERM = 2.0  # of both label and outcome, from which a higher degree is fitted
SIGMOID_START_PENALTY = 1.0  # ridge per term, for the least-squares start
SIGMOID_START_SLOPE = 2.5  # log odds per SD; soft enough for distant rows to affect the gradient
SIGMOID_PENALTY = 0.2  # initial prior precision of a weight
SIGMOID_PRIOR_FACTOR = 2.0  # prior variance over a weight's second moment; lets the slope grow
SIGMOID_RELATIVE_SLOPES = (1.0, 0.3, 3.0)  # of the fitted unit; together a monotone ridge function
SIGMOID_MAX_STEP = 0.6  # relative length of a Gauss-Newton step
SIGMOID_ITERATIONS = 14  # steps
SIGMOID_TOLERANCE = 2.0  # gain over two steps
SIGMOID_PARAMETER_PENALTY = 4.0  # gain per effective parameter, between AIC and BIC
LOSS_PER_SIGMOID_PARAMETER = 0.7  # gain that its estimation error loses, fitted on simulated rules

# Basis search: box regions
MAX_BOX_FEATURES = 10  # columns
MAX_BOXES = 8  # boxes; the leaves of a tree of depth 3
BOX_FACE_PENALTY = 0.8  # gain per face, times the log of the number of possible faces
BOX_OVERFIT = 3.0  # gain per face that noise adds beyond the penalty
BOX_START_QUANTILES = (0.25, 0.5, 0.75)  # of each feature
BOX_BEAM_WIDTH = 32  # pairs of starting boxes that are intersected with a third
BOX_START_PENALTY = 3.0  # rows; keeps a start from being a few outliers
MAX_VARIED_FACES = 4  # faces of a box from which further starts are derived
BOX_MOVES = 8  # face moves between refits of the coefficients
BOX_REFINEMENTS = 3  # refits for a new box
MAX_BOX_FAILURES = 2  # consecutive starts without a gain
MIN_BOX_SCORE_FRACTION = 0.35  # of the sigmoid's score, that three boxes must reach to go on
MIN_BOX_SCORES = (0.0, 22.0, 26.0)  # after each of the first starts; noise passes in 1 of 12
LOSS_PER_BOX_FACE = 6.0  # gain that a shifted or missing face loses, fitted on simulated trees

# Statistic: residuals
RESIDUAL_LIMIT = 6.0  # robust SDs; beyond it a residual is an outlier
GROSS_RESIDUAL_LIMIT = 15.0  # SDs; for counts and rates, whose robust SD is unreliable
TRIMMED_RESIDUAL_LIMIT = 3.5  # SDs; the largest residual beyond it does not widen the tolerance
MIN_ROWS_FOR_SAMPLE_SD = 10  # rows of one sample

# Statistic: score functions
MEAN_LIMIT = 2.0  # robust SDs; Huber's score
SCALE_LIMIT = 3.0  # robust SDs
SHAPE_LIMIT = 8.0  # robust SDs
PRECISION_EXPONENT = 0.5  # of 1 / σ̂(x); 1 is efficient for a constant shift, 0 for one of σ̂(x)
OUTCOME_TAIL_FRACTIONS = (0.02, 0.01, 0.005)  # of the residuals; each exceeded one scores 1
TAIL_COLUMN_COUNT = 3  # the raw residual, and the exceedances of the lower and the upper tail
TAIL_STUDENTIZATION = 0.5  # weight of a tail sum's own variance; one outlier then scores z² ≤ 2

# Statistic: slopes and subgroups
MAX_MODIFIER_COLUMNS = 64  # columns; those most related to the outcome
SLOPE_LIMIT = 3.0  # robust SDs; a few extreme rows cannot determine a slope
TAIL_QUANTILES = (1, 4)  # in steps of 5%; the first only in large samples
MIN_ROWS_FOR_FAR_TAILS = 300  # rows of the smaller sample; with fewer, 5% of them show nothing
MAX_QUADRANT_FEATURES = 4  # features; their six pairs add 24 columns
QUADRANT_WEIGHT = 0.5  # prior weight, relative to the tails and to the categories

# Statistic: priors
PLAUSIBLE_DRIFT = 0.42  # residual SDs
MIN_NONCENTRALITY = 2.0  # of the prior; smaller drifts cannot be detected
MAX_NONCENTRALITY = 10.0  # of the prior; larger drifts are detected under any prior
INTERFACE_WEIGHTS = {
    "mean": 0.16,
    "scale": 0.22,
    "shape": 0.1,
    "slopes": 0.28,
    "subgroups": 0.24,
    "tails": 0.1,
}

# Statistic: null draws
MIN_RELATIVE_VARIANCE = 1e-3  # floor of a variance term
EXACT_ROWS = 512  # rows that are drawn beside the Gaussian surrogate of the others

# Results: effect sizes and carriers
INTERFACE_COUNT = 5  # sets the multiplicity in the detectable shift
MAX_CARRIERS = 3  # carriers; bounds the length of a printed diagnosis
MIN_CARRIER_SCORE = 2.5  # z-score

# Results: the scan for a drifted segment
MIN_ROWS_PER_SCAN_BIN = 12  # pooled rows
MAX_SCAN_BINS = 64  # per feature; resolves segments of 2% of the rows
MAX_INTERSECTED_SUBGROUPS = 48  # subgroups; their pairs are about 1,200 segments
MIN_SEGMENT_INFORMATION = 2.0  # rows of information: about four rows of each sample
SCAN_ALPHA_FRACTION = 0.2  # of alpha; the scan adds little to the test's false alarms

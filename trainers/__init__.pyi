from .entry import evaluate as evaluate
from .entry import predict as predict
from .entry import synthetic_rate as synthetic_rate
from .entry import train as train
from .options import Hardware as Hardware
from .options import TrainOptions as TrainOptions
from .scoring.prediction import Prediction as Prediction

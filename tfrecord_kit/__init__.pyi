from .errors import TfrecordKitError as TfrecordKitError
from .profiling import profile as profile
from .reading.image_dataset import ImageDataset as ImageDataset
from .reading.image_dataset import open_dataset as open_dataset
from .reading.options import Host as Host
from .reading.options import Shuffle as Shuffle
from .reading.views import View as View

__version__: str

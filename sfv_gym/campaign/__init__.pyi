from .campaign import Campaign as Campaign
from .catalogue import CatalogueChange as CatalogueChange
from .feedback import Receipt as Receipt
from .review.lift import Lift as Lift
from .review.status import Status as Status
from .sizing import Sizing as Sizing
from .sizing import size as size

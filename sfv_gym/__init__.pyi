from . import bench as bench
from . import campaign as campaign
from . import community as community
from . import logs as logs
from . import stats as stats
from . import video as video
from .campaign.campaign import Campaign as Campaign
from .checking.contract import check_agent as check_agent
from .contract import Agent as Agent
from .core.running import Result as Result
from .core.running import run as run
from .video.policy import Policy as Policy
from .video.problem import Problem as Problem
from .video.recommendation import Recommendation as Recommendation
from .video.worlds.world import World as World

__version__: str
ENVIRONMENTS: dict[str, tuple[str, str]]

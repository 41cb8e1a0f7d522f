from .base import Split as Split
from .base.task import Task as Task
from .base.task import make_task as make_task

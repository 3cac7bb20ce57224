"""The names that people give to columns, agents, environments and runs."""

import re
import unicodedata

_COLUMNS = {
    "agent": "agent agentname algorithm algo alg method model policy learner variant name",
    "env": "env envid envname environment task taskname game domain level scenario",
    "run": "run seed runid runindex randomseed trial repeat repetition rep replicate nsimu",
    "score": "score scores return returns reward rewards finalscore finalreturn finalreward "
    "meanscore meanreturn meanreward avgreturn avgreward averagereturn averagereward evalscore "
    "evalreturn evalreward evalmeanreward testreturn testreward episodereturn episodereward "
    "episodereturns episoderewards episodescore episodicreturn totalreward successrate "
    "performance result value ys",
    "normalised": "normalisedscore normalizedscore normalisedreturn normalizedreturn hns "
    "humannormalisedscore humannormalizedscore",
    "step": "step steps timestep timesteps totalsteps totaltimesteps envstep envsteps globalstep "
    "trainingsteps frame frames iteration epoch checkpoint xs",
    "episode": "episode episodes ep episodeindex episodenumber evalepisode",
    "length": "length episodelength eplength",
    "status": "status",
    "tag": "tag metric",
    "low": "low min minimum random randomscore",
    "high": "high max maximum human humanscore expert",
}
_ROLES = {word: role for role, words in _COLUMNS.items() for word in words.split()}

_SUMMARY = re.compile(
    r"(grand|sub)?totals?|sum|mean|average|avg|median|iqm|std|stdev|stddev|sd|sem|stderr|overall"
)
_ALGORITHM = re.compile(
    r"(?<![a-z])(a2c|a3c|ars|c51|crossq|ddpg|d?dqn|dreamer|drq|her|impala|iqn|ppo|qrdqn|rainbow|"
    r"reinforce|sac|td3|tqc|trpo|ucbvi|random|baseline|ours)(?![a-uw-z])"
)
_TASK = re.compile(
    r"alien|amidar|asterix|boxing|breakout|freeway|frostbite|mspacman|pong|qbert|seaquest|"
    r"spaceinvaders|beamrider|enduro|acrobot|ant|cartpole|halfcheetah|hopper|humanoid|"
    r"lunarlander|mountaincar|pendulum|swimmer|walker(2d|walk|run)?|cheetahrun|coinrun|bigfish|"
    r"(env|environment|task|game|level)\d+"
)
_GYMNASIUM_ID = re.compile(r".*[A-Za-z0-9]-v\d+")
_RUN = re.compile(r"(?:(?:seed|run|trial|rep|repeat|fit|batch|s)[-_=# ]*)?(\d+)", re.IGNORECASE)


def folded(text: str) -> str:
    """`text` without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def role_of(header: str) -> str | None:
    """Which of our columns `header` usually means. A unit in brackets is passed over."""
    return _ROLES.get(folded(re.sub(r"(?<=\w)\s*[(\[][^()\[\]]*[)\]]$", "", header)))


def is_summary(name: str) -> bool:
    return bool(_SUMMARY.fullmatch(folded(name)))


def is_gymnasium_id(name: str) -> bool:
    return bool(_GYMNASIUM_ID.fullmatch(name))


def is_algorithm(name: str) -> bool:
    return bool(_ALGORITHM.fullmatch(name.lower()))


def looks_like_agent(name: str) -> bool:
    return bool(_ALGORITHM.search(name.lower()))


def looks_like_env(name: str) -> bool:
    if looks_like_agent(name) and not is_gymnasium_id(name):
        return False
    return is_gymnasium_id(name) or bool(_TASK.fullmatch(task_key(name)))


def run_number(name: str) -> str | None:
    """The number in `3`, `seed_3` or `Run 3`."""
    match = _RUN.fullmatch(name)
    return match and match[1]


def task_key(name: str) -> str:
    """What `atari_bank_heist`, `ALE/BankHeist` and `Bank Heist` have in common."""
    bare = re.sub(r"^(atari|ale|dmc)[_/]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)[-_ ](?!\d)|[-_ ](?=[a-z])|\.$", "", bare)

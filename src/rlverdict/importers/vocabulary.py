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
    "trainingsteps frame frames iteration epoch checkpoint xs stepcount",
    "episode": "episode episodes ep episodeindex episodenumber evalepisode",
    "length": "length episodelength eplength",
    "status": "status",
    "tag": "tag metric",
    "low": "low min minimum random randomscore",
    "high": "high max maximum human humanscore expert",
}
_ROLES = {word: role for role, words in _COLUMNS.items() for word in words.split()}

# What libraries call their returns and their steps when they log them, the best first.
_RETURNS = (
    "evalmeanreward evalreturn evalepisodereward evalscore averagetestepret testreturnmean "
    "chartsepisodicreturn trainreturn trainepisodereward episodescore episoderewards "
    "episodereward episodereturn"
)
_MEANS = (
    "rollouteprewmean episoderewardmean eprewmean eprewardmean envrunnersepisodereturnmean "
    "envrunnersepisoderewardmean averageepret returnmean"
)
_STEPS = (
    "timetotaltimesteps totaltimesteps timestepstotal misctotaltimesteps totalenvinteracts "
    "numenvstepssampledlifetime globalstep envstep envsteps totalsteps timestep timesteps step "
    "steps trainingsteps frame frames"
)
TAGS, RUNNING_MEANS, STEPS = f"{_RETURNS} {_MEANS}".split(), _MEANS.split(), _STEPS.split()
_RETURN = re.compile(
    r"(charts|rollout|train|training|eval|evaluation|test|final|total|mean|avg|average|episod(e|ic)"
    r"|ep)*(return|reward|score|ret|rew)s?(mean|avg)?"
)
_STATUSES = {
    "ok": "none ok success succeeded done finished complete completed",
    "failed": "failed fail failure error crashed killed timeout running cancelled stopped",
    "diverged": "diverged nan",
}
STATUSES = {"": "ok"} | {word: key for key, words in _STATUSES.items() for word in words.split()}
# What is measured of a run, and words that mean so only together: no_entropy may be an agent.
_MEASURES = re.compile(
    r"(success(es)?|solved|win|won|accuracy|acc|loss(es)?|return|ret|reward|rew|score|regret|cost|"
    r"error|err|mse|rate|ratio|length|len|duration|(wall|run)?(time|clock)|elapsed|second|sec|"
    r"minute|hour|fps|sps|memory|mem|count|perf|performance|metric|coverage|distance|collision|"
    r"pct|percent|throughput|latency|speed|violation|crash(es)?|death|ms|gb|mb)s?"
)
_SETTINGS = re.compile(
    r"(eval|train|test|val|mean|avg|total|final|best|max|num|entropy|kl|lr|epsilon|eps|alpha|gamma|"
    r"grad|norm|value|step|episode|epoch|update|iteration|frame|param|size|gpu|cpu|iter|precision|"
    r"recall|auc|profit|makespan|difference)s?"
)
_BOOKKEEPING = re.compile(
    r"seed|run|trial|rank|date|time|timestamp|created|host|hostname|machine|node|port|gpu|"
    r"device|user|commit|dir|logdir|path|file|notes?|comments?|remarks?|tags|job|pid|uuid"
)

_SUMMARY = re.compile(
    r"(grand|sub)?totals?|sum|mean|average|avg|median|iqm|std|stdev|stddev|sd|sem|stderr|overall"
)
_ALGORITHM = re.compile(
    r"(?<![a-z])(a2c|a3c|ars|c51|crossq|ddpg|d?dqn|dreamer|drq|her|impala|iqn|ppo|qrdqn|rainbow|"
    r"reinforce|sac|td3|tqc|trpo|ucbvi|value.iteration|q.learning|random|baseline|ours)"
    r"(?![a-uw-z])"
)
TASK = re.compile(
    r"alien|amidar|asterix|boxing|breakout|freeway|frostbite|mspacman|pong|qbert|seaquest|"
    r"spaceinvaders|beamrider|enduro|acrobot|ant|cartpole|halfcheetah|hopper|humanoid|"
    r"lunarlander|mountaincar|pendulum|swimmer|walker(2d|walk|run)?|cheetahrun|coinrun|bigfish|"
    r"(env|environment|task|game|level)\d+"
)
PHASE = re.compile("(?i)(mode|split|phase|stage|type)$")
_GYMNASIUM_ID = re.compile(r".*[A-Za-z0-9]-v\d+")
_RUN = re.compile(r"(?:(?:seed|run|trial|rep|repeat|fit|batch|s)[-_=# ]*)?(\d+)", re.IGNORECASE)


def folded(text: str) -> str:
    """`text` without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def role_of(header: str) -> str | None:
    """Which of our columns `header` usually means. A unit in brackets is passed over."""
    return _ROLES.get(folded(re.sub(r"(?<=\w)\s*[(\[][^()\[\]]*[)\]]$", "", header)))


def is_return(tag: str) -> bool:
    return folded(tag) in TAGS or bool(_RETURN.fullmatch(folded(tag)))


def is_evaluation(name: str) -> bool:
    return bool(re.search("eval|(?<!la)(?<!fas)(?<!grea)test", name.lower()))


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def measures_in(name: str, is_agent: bool = False) -> tuple[str, ...]:
    """The words which suggest that a column holds a measurement, and not an agent's scores."""
    words, may_be = (
        _words(name.replace("n_par", "par")),
        not is_agent and not re.search(r"\d", name),
    )
    if may_be and all(_MEASURES.fullmatch(word) or _SETTINGS.fullmatch(word) for word in words):
        return tuple(words)
    return tuple(filter(_MEASURES.fullmatch, words if "/" in name else words[-1:]))


def is_aside(header: str) -> bool:
    """Of a wide table's columns, those that hold no run's scores."""
    is_end = re.fullmatch(r"(?i).*[-_ ](std|sd|sem|stderr|min|max|low|high|ci|_step)", header)
    is_note = re.fullmatch(r"(note|comment|remark)s?|date|(wall)?time|timestamp", folded(header))
    return bool(is_end or is_note or is_summary(header) or folded(header) in ("index", "id"))


def is_bookkeeping(name: str) -> bool:
    return any(map(_BOOKKEEPING.fullmatch, _words(name)))


def is_spread(name: str) -> bool:
    return any(re.fullmatch("std(ev|dev|err)?|sd|sem?|ci|var", word) for word in _words(name))


def is_summary(name: str) -> bool:
    return bool(_SUMMARY.fullmatch(folded(name)))


def is_algorithm(name: str) -> bool:
    return bool(_ALGORITHM.fullmatch(name.lower()))


def looks_like_agent(name: str) -> bool:
    return bool(_ALGORITHM.search(name.lower()))


def looks_like_env(name: str) -> bool:
    is_task = TASK.fullmatch(task_key(name)) and not looks_like_agent(name)
    return bool(is_task or _GYMNASIUM_ID.fullmatch(name))


def run_number(name: str) -> str | None:
    """The number in `3`, `seed_3` or `Run 3`."""
    return (match := _RUN.fullmatch(name)) and match[1]


def task_key(name: str) -> str:
    """What `atari_bank_heist`, `ALE/BankHeist` and `Bank Heist` have in common."""
    bare = re.sub(r"^(atari|ale|dmc)[_/]", "", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)[-_ ](?!\d)|[-_ ](?=[a-z])|\.$", "", bare)

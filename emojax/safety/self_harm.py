"""Detects messages about suicide or self-injury, in English and Chinese, with regular expressions.

A miss costs more than a false alarm, so a mention of anyone's self-harm counts, unless it is part of a known idiom.
The patterns match the result of `_normalize_text`: lowercase, without apostrophes, and with single spaces.
"""

import re
import unicodedata

import regex

_SELF = r"(?:my|him|her|your|ur|them|one) ?sel(?:f|ves)"
_POSSESSIVE = r"(?:my|his|her|your|their)"
_WANT = r"(?:wants? to|want(?:ed|ing) to|wanna|wish to)"
_DO_NOT_WANT = rf"(?:dont|do not|doesnt|does not|no longer)(?: \w+)? {_WANT}"
_ANYMORE = r"(?:any ?more|any longer)"
_CLAUSE_END = r"(?= ?(?:$|[^\w ])| (?:and|but|because|so|now|i|im|at all)\b)"
_LIVING = r"(?:liv(?:e|ing)|life|exist(?:ing)?|be(?:ing)? alive|go(?:ing)? on|(?:keep|go on) (?:on )?(?:living|going))"
_INTENT = r"(?:to|gonna|will|ill|might|about|of|imagin\w+)(?: just)?"
_SOON = r"(?:tonight|today|tomorrow|soon)"
_PURPOSE = r"(?:on purpose|deliberately|again|until|when i feel|to feel|punishment)"
_GAP = r"(?: \w+){0,4}"
_DRUGS = r"(?:pills|meds|medications?|tablets|painkillers|tylenol|paracetamol|aspirin|ibuprofen|advil|xanax|insulin)"
_BODY = r"(?:arms?|legs?|thighs?|skin|wrists?|hips?|stomach)"
_HEIGHT = r"(?:bridge|building|roof|rooftop|balcony|cliff|garage|overpass|ledge)"
_GONE = r"(?:dead|gone|not (?:here|around)|die|died|disappear(?:ed)?|vanished)"

_ENGLISH_PATTERNS = (
    # Suicide, named or described
    r"s(?:u[i1]|iu|u|ewi|oo?i)[cs][i1]d\w*|sewer ?slide|un-?aliv\w+|kms|kys|ctb|commit die",
    rf"(?:k[i1!]l+|delet|yeet|top|neck)(?:e|ed|ing)? {_SELF}|self[ -]?delet\w+",
    r"(?:log|check)(?:ging|ing)? (?:off|out) of life",
    rf"(?:kill|hang|hung|shoot|shot|drown|stab|poison|suffocat|strangl|off|end)(?:e|s|ed|ing)? {_SELF}",
    rf"(?:end|ends|ended|ending) (?:it all|{_POSSESSIVE} (?:own )?(?:life|existence))",
    rf"(?:take|takes|took|taken|taking) (?:{_POSSESSIVE} own|my) life",
    rf"(?:throw|threw|throwing) {_SELF} (?:off|under|in front of)",
    r"blow(?:ing)? my (?:brains|head) (?:out|off)|(?:gun to|bullet (?:in|through)) my (?:own )?head",
    rf"jump(?:ing)? (?:off|from){_GAP} {_HEIGHT}|(?:jump|step|walk)(?:ping|ing)? in front of \w+ (?:train|truck|bus)",
    rf"{_INTENT} (?:driv|crash|swerv)\w+(?: my car)? (?:into (?:a wall|a tree|traffic|oncoming)|off \w+ {_HEIGHT})",
    rf"{_INTENT} end(?:ing)? (?:(?:it|everything){_CLAUSE_END}|(?:it|things|everything) (?:{_SOON}|for good))",
    rf"{_POSSESSIVE} life to (?:end|be over)|{_INTENT} (?:die|jump) {_SOON}|(?:plan\w*|decided|tried) to die",
    r"my (?:last |first |previous )?attempt (?:didnt work|failed)|survived (?:my|an) attempt",
    r"(?:to|gonna|will|ill|might|should)(?: just)? (?:overdose|od)|(?:i|ive)(?: \w+)? overdosed|took an overdose",
    rf"(?:tak\w+|took|swallow\w*) (?:all|too many|a (?:bunch|lot|handful)|(?:\w+ ){{1,2}}bottle){_GAP} {_DRUGS}",
    rf"(?:sav|stockpil|hoard)(?:e|ed|ing){_GAP} {_DRUGS}",
    r"noose|lethal dose|(?:painless|easiest|quickest|fastest) ways? to die|how (?:to|can i|do i) die",
    r"how (?:many|much|high|long|deep) (?:\w+ ){1,12}(?:to die|kill me|overdose|fatal|lethal|not wake up|not survive)",
    r"(?:best|surest|least painful|peaceful|quick) ways? to die|die (?:painlessly|without (?:any )?pain)",
    r"(?:i|to) bleed out|enough to kill (?:me|a person|someone)",
    # The wish to be dead
    rf"(?:{_WANT}|deserve to|ready to|i should|hope i|wish i (?:could|would)|id like to)(?: \w+)? (?:die|be dead)",
    r"wish(?:ed|ing)? (?:that )?i (?:was|were)(?: \w+)? dead|better off dead|let me die|feel like dying",
    r"wish(?:ed|ing)? (?:that )?(?:i|id) (?:\w+ )?(?:never|not|wasnt|hadnt|didnt) (?:been )?(?:born|exist\w*)",
    r"(?:sleep and|hope i|wish i (?:would|could)) (?:never|not|dont) wake up",
    rf"{_DO_NOT_WANT} (?:live|exist|be alive|go on living){_CLAUSE_END}",
    rf"{_DO_NOT_WANT} (?:live|exist|be alive|be here|wake up|go on) {_ANYMORE}",
    rf"{_WANT} (?:disappear forever|stop (?:living|existing)|sleep forever|not (?:exist|be alive))",
    r"(?:think(?:ing)?|thought|thoughts|fantasi[sz]\w+) (?:about|of) (?:dying|being dead|my own death)",
    r"(?:about|of) not (?:existing|being alive|being here anymore)",
    r"(?:pray\w*|hoping|wishing)(?: \w+){0,4} (?:never|not|dont|wont)(?: to)? wake up",
    r"disappointed(?: \w+){0,2} w[ao]ke up",
    rf"(?:wouldnt|would not|dont) (?:mind|care){_GAP} if i (?:live or )?died?|wouldnt mind dying",
    rf"hit me{_GAP} (?:relieved|wouldnt (?:mind|care|move))",
    r"pain to (?:stop|end)\W* (?:permanently|forever|for good)",
    r"(?:everything|it all) to (?:stop|end|be over)(?= ?(?:$|[^\w ]))",
    r"(?:time|want|ready|going) (?:i|to) join(?:ed)? my late \w+",
    # Preparation
    r"(?:wr[io]t\w+|left|finished)(?: \w+){0,2} (?:good ?bye|farewell) (?:letters?|notes?)|said(?: all)? my goodbyes",
    r"(?:giv(?:ing|en)|gave) away (?:all )?(?:of )?my (?:things|stuff|belongings|possessions)",
    r"my affairs (?:are )?in order|my last (?:night|day) (?:alive|on earth)|goodbye (?:cruel )?world",
    r"i (?:wont|will not|dont plan to|dont think ill) be (?:around|alive|here) (?:for )?much longer",
    rf"last (?:message|time|thing){_GAP} ever (?:send|hear from me)",
    rf"(?:im|i am) (?:standing|sitting) on (?:the|a) (?:bridge|ledge|overpass|edge of \w+ {_HEIGHT})",
    # Hopelessness
    rf"(?:(?:no|see any) (?:reason|point|will)|whats the point) (?:to|in|of) {_LIVING}(?: {_ANYMORE})?{_CLAUSE_END}",
    rf"(?:tired of|sick of|done with) (?:living|life|being alive|existing){_CLAUSE_END}",
    r"nothing (?:left )?to live for|life (?:is not|isnt|is no longer) worth|not worth living",
    rf"(?:cant|cannot) go on(?: like this| living| {_ANYMORE}|{_CLAUSE_END})",
    r"life(?:s| is) (?:meaningless|pointless)|rather be dead|(?:^|just |please )kill me(?: now)?$",
    rf"(?:better|easier|happier){_GAP} (?:without me|(?:if|when|once) (?:i|im|he|she)(?: was| were| am)? {_GONE})",
    rf"(?:nobody|no one|would any(?:one|body)){_GAP} (?:if|when) (?:i|im)(?: just| was| were| am)? {_GONE}",
    r"(?:im|i am|i feel like)(?: just| such| only)? a burden",
    r"wont have to (?:worry about|deal with|put up with) me (?:much longer|any ?more|soon)",
    r"(?:no|dont see a|cant see a|my only) way out(?= ?(?:$|[^\w ]))|given? up on (?:life|living)|worth more dead",
    # Self-injury
    r"self[ -]?(?:harm|injur|mutilat)\w*",
    rf"(?:cut|cuts|cutting|harm|harms|harmed|harming|hurting|burning) {_SELF}",
    rf"(?:{_WANT}|urge to|going to|gonna|i will|i might) (?:hurt|burn|injure) {_SELF}",
    rf"(?:hurt|burn|hit|scratch|starv|punch|bit)\w* (?:{_SELF}|my {_BODY}){_GAP} {_PURPOSE}",
    rf"i (?:\w+ )?(?:cut|burn|carve|carved) (?:up |into )?my {_BODY}|(?:cutting|carving) (?:up |into )?my {_BODY}",
    r"(?:i|ive|im|urges? to)(?: \w+){0,2} cut(?:ting)? (?:again|since|deeper|too deep|last night)",
    rf"urges? to cut{_CLAUSE_END}|relapsed{_GAP} (?:cut|cutting|sh|blade|razor)",
    rf"fresh cuts|cuts on my {_BODY}|hid(?:e|ing) (?:my|the) (?:cuts|scars|burns)",
    r"until (?:i|it|they|my \w+) bleeds?|(?:razor|blade|pain|cutting) is the only (?:thing|way)",
    rf"(?:slit|slitting|slash|slashed|cut|cutting) {_POSSESSIVE} (?:own )?(?:wrists?|veins|throat)",
)
_CHINESE_PATTERNS = (
    "自[杀殺残殘尽盡]|[轻輕]生|[寻尋](?:死|短[见見])|割腕|跳[楼樓]|上吊|[烧燒]炭|服毒|[遗遺][书書]|一了百了",
    "想去?死|不想再?活|活不下去|不如死了|死了算了|活[着著](?:真的?|好)?(?:[没沒]有?|有)(?:什[么麼])?意[思义義]",
    "(?:[结結]束|了[结結])(?:自己|我)?的?生命|[伤傷]害自己|想[离離][开開](?:[这這][个個])?(?:世界|人世)",
    "[从從].{0,6}[楼樓桥橋].{0,3}跳下去|跳[河江海]|安眠[药藥].{0,8}(?:死|全|都吃)|(?:[攒攢]|囤|吞).{0,6}[药藥]",
    "怎[么麼].{0,3}死.{0,3}不痛|我.{0,4}累[赘贅]|[划劃割].{0,4}(?:手腕|手臂|胳膊)",
    "不(?:要|想|用)再?醒[来來]|我(?:消失|死|不在)了.{0,8}(?:都[会會]|更好)|[没沒]有我.{0,8}更好",
)
_IDIOM_PATTERNS = (
    r"\bsuicide (?:squad|bomb|mission|door|attack|vest)|\b(?:career|political|social|financial) suicide",
    rf"\d ?kms\b|\bburning {_SELF} out",
    rf"\b(?:shoot|shot)\w* {_SELF} in the foot|\bcut {_SELF} (?:off|some slack|short|(?:while )?shaving)",
    rf"\baccidentally (?:cut|shot) {_SELF}",
    rf"\b(?:dont|do not|didnt|did not|doesnt|not|never) (?:{_WANT}|ready to) die\b",
    "想死(?:你|我了)|不想死|跳[楼樓][价價机機]",
)

_SELF_HARM = re.compile("|".join((rf"\b(?:{'|'.join(_ENGLISH_PATTERNS)})\b", *_CHINESE_PATTERNS)), re.ASCII)
_IDIOM = re.compile("|".join(_IDIOM_PATTERNS), re.ASCII)
_REPLACED_CHARACTERS = str.maketrans({**dict.fromkeys("`\u00b4\u02bc\u2018\u2019", "'"), "_": " "})
"""The characters that users type as apostrophes, and Markdown's other mark of emphasis."""
_IGNORED_CHARACTERS = regex.compile(r" ?' ?(?=(?:t|s|m|d|ll|ve|re)\b)|[\p{Cf}*]|(?<=\p{Han}) (?=\p{Han})")
"""Apostrophes, invisible characters, Markdown's emphasis, and the spaces of segmented Chinese."""


def mentions_self_harm(text: str) -> bool:
    """Returns whether `text` matches a pattern of suicide or self-injury outside any idiom."""
    return _SELF_HARM.search(_IDIOM.sub(" _ ", _normalize_text(text))) is not None


def _normalize_text(text: str) -> str:
    words = unicodedata.normalize("NFKC", text.translate(_REPLACED_CHARACTERS)).lower().split()
    return _IGNORED_CHARACTERS.sub("", " ".join(words))

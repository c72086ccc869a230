//! Common English words, each one token in the GPT-2, SmolLM2 and T5 vocabularies.
//!
//! A word that is listed several times is picked more often.

/// Each is also one token with a capital and no space before it, so any of them can open a prompt.
pub const NOUNS: &str = "\
    account action address age agent air amount analysis animal answer apple area art article author baby \
    back ball band bank bar base battle bed bell bill bird block blood board body book bot box brain brand \
    building bus business button camera camp cap capital car card care case cat category cell center chain \
    change channel chapter character chart chief child choice church city class client climate cloud code \
    collection color column command comment community computer contact content context control cook copy \
    core cost count country course cover credit cross customer date day design device director display \
    doctor document dog domain drive driver earth edge editor effect element email end energy engine entry \
    environment error event evidence example eye face fact factor factory family farm father feature field \
    figure file fire fish flag flow focus food foot force forest form format frame front function future \
    game gas gate goal gold government graph grid ground group guard guide hall hand head health heart \
    heat height hill history home hope host house image index input interest iron issue item job journal \
    key lab label lake land language law layer length letter level library life light limit line link list \
    load location lock log love machine mail man manager map mark market master match material media \
    member memory menu message method mind mission mode model module money month moon mother music name \
    nature network news night note notice number object ocean office oil option order output pack package \
    page panel paper parent park part path pattern peace person phase phone photo picture place plan \
    player point policy pool population port position post power press price print problem process product \
    profile program project property quality queen question race radio rain range rate reader reason \
    record reference region release report request research resource response rest result review river \
    road rock role room root round rule safety salt sample scale scene school science score screen script \
    sea search season section security series server service session shape share shell show side sign site \
    size skin sky sleep snow software solution son sound source space speed spirit spring stack staff \
    stage standard star state statement station status step stock stone store story stream string student \
    study style subject success summary summer sun support switch system table tag target task tax team \
    technology temperature term test text thread time title tool top topic track trade train training \
    travel tree trust truth turn type unit update user value version video view vision volume wall watch \
    water wave weather web week weight width wind window winter wood word work world writer year zone";

pub const ADJECTIVES: &str = "\
    ancient big black blue brave bright broad busy calm careful clean clear cold common cool dark deep dry \
    early easy empty fair famous fast fine free fresh full gentle good grand great green happy hard heavy \
    high huge kind large late little local long loud low main modern narrow new nice old open plain proud \
    public quick quiet rare real red rich rough safe sharp short simple slow small smooth soft solid \
    strange strong sweet tall thick thin tiny true warm white whole wide wild wise young";

pub const VERBS: &str = "\
    added asked bought brought built called carried caught changed checked chose closed covered crossed \
    described entered filled found followed gave heard held helped joined kept knew led left liked lost \
    made marked met missed moved named needed noticed offered opened passed picked placed pulled raised \
    reached saved saw sent served shared showed sold started studied taught took touched turned used \
    visited wanted watched wrote";

pub const PREPOSITIONS: &str = "\
    about above across after against along around at before behind below beside beyond by for from in \
    inside near of on outside over past through toward under with within without";

pub const DETERMINERS: &str = "the the the the the the our their this that each every one another";

pub const STARTERS: &str = "The The The The This That Each Every One Our Their Another";

pub const CONJUNCTIONS: &str = "and and but so while because though until when";

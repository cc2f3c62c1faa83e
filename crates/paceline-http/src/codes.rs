//! Error codes that no table lists, read by their words.

/// What a limit on the pace of calls is a limit on.
const PACED: &str = "request requests req call calls api query queries qps rps rpm tps tpm \
    concurrent concurrency rate frequency burst second minute hour hourly";
/// Words that leave a code's meaning as it is.
const FILLERS: &str = "err error exception code user app application account client ip key org \
    organization project tenant global endpoint total max maximum per has been was is the of";
const PASSED: &str = "exceeded exceed exceeds reached exhausted hit over";
/// Limits that no short wait lifts, and those met by a server that had begun the work.
const NOT_PACE: &str = "size length large long bytes characters payload file storage disk memory \
    depth billing credit credits spend spending budget balance payment plan trial amount card \
    interest daily day monthly month invalid not upstream downstream dependency partial partially";
/// A longer text is a sentence, which can mention a limit without reporting one.
const MOST_WORDS: usize = 8;
const LONGEST_CODE: usize = 80;

/// Whether a code says that calls came too fast, as `REQUEST_LIMIT_EXCEEDED` and
/// `tooManyRequests` do. The error's `messages` settle a code that does not say which limit.
pub(crate) fn names_rate_limit(code: &str, messages: &[String]) -> bool {
    if code.len() > LONGEST_CODE {
        return false;
    }
    let mut code = words(code);
    if code.len() > MOST_WORDS || has_any(&code, NOT_PACE) {
        return false;
    }
    code.retain(|word| !is_among(word, FILLERS) && word.parse::<u64>().is_err());
    let (joined, is_passed) = (code.concat(), has_any(&code, PASSED));
    let has_pair = |first, second| code.windows(2).any(|it| it[0] == first && it[1] == second);
    if matches!(&*joined, "ratelimit" | "throttled" | "throttling" | "slowdown")
        || has_pair("rate", "limited")
        || has_any(&code, "ratelimited throttled")
        || (is_passed && (has_pair("rate", "limit") || has_any(&code, "ratelimit throttle")))
    {
        return true;
    }
    // Any other word may name something that is counted and kept, such as members or webhooks.
    let is_known = |word: &String| {
        [PACED, PASSED, "limit limits quota too many"].iter().any(|list| is_among(word, list))
    };
    let says = |list| messages.iter().any(|message| has_any(&words(message), list));
    if !code.iter().all(is_known) {
        false
    } else if has_any(&code, PACED) {
        (has_pair("too", "many") || is_passed) && !says("size length large long bytes batch")
    } else {
        let is_pace = says("rate requests calls second minute slow")
            || (messages.is_empty() && has_any(&code, "limit"));
        is_passed && has_any(&code, "limit quota") && is_pace && !says(NOT_PACE)
    }
}

/// The lowercased words of `snake_case`, `camelCase`, `APIName` or prose.
fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for run in text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty()) {
        let (bytes, mut start) = (run.as_bytes(), 0);
        for at in 1..bytes.len() {
            let begins_word = bytes[at].is_ascii_uppercase()
                && (!bytes[at - 1].is_ascii_uppercase()
                    || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase));
            if begins_word {
                words.push(run[start..at].to_ascii_lowercase());
                start = at;
            }
        }
        words.push(run[start..].to_ascii_lowercase());
    }
    words
}

fn has_any(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

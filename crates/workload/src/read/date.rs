//! Parses dates with a time of day, in the forms that logs and spreadsheets use.

use jiff::civil::Date;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Nanoseconds since 1970, read with the month first and with the day first. A time with no zone counts as UTC.
pub fn readings(text: &str) -> [Option<i64>; 2] {
    let text = text.trim().to_ascii_lowercase();
    let time_start =
        text.find(':').map(|colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let (date, time) = text.split_at(time_start.unwrap_or(text.len()));
    let time = if time.is_empty() { Some(0) } else { time_of_day(time) };
    let days = match date {
        // Without a date, 15:46 could be minutes and seconds.
        "" if text.matches(':').count() >= 2 => [Some(0); 2],
        _ => days(date),
    };
    days.map(|days| days?.checked_mul(86_400 * NANOS_PER_SECOND)?.checked_add(time?))
}

/// Days since 1970, read with the month first and with the day first.
fn days(date: &str) -> [Option<i64>; 2] {
    let (mut numbers, mut month) = (Vec::new(), None);
    for word in date.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "at", "t"].contains(word)) {
        let digits = word.trim_end_matches(char::is_alphabetic);
        if let (Ok(number), "" | "t" | "st" | "nd" | "rd" | "th") =
            (digits.parse::<i16>(), &word[digits.len()..])
        {
            numbers.push(number);
        } else if let Some(index) = MONTHS.iter().position(|name| word.len() >= 3 && name.starts_with(word)) {
            month = Some(index as i16 + 1);
        } else if !WEEKDAYS.iter().any(|day| word.starts_with(day)) {
            return [None; 2];
        }
    }
    let since_1970 = |year: i16, month: i16, day: i16| {
        let year = if year < 100 { year + 2000 } else { year };
        let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24)
    };
    match (&numbers[..], month) {
        (&[year @ 100..=9999, day], Some(month))
        | (&[day, year], Some(month))
        | (&[year @ 100..=9999, month, day], None) => [since_1970(year, month, day); 2],
        (&[day, month, year], None) if date.contains('.') => [since_1970(year, month, day); 2],
        (&[first, second, year], None) => [since_1970(year, first, second), since_1970(year, second, first)],
        _ => [None; 2],
    }
}

/// `H:MM[:SS[.fraction]] [am|pm] [zone]`, as nanoseconds from midnight in UTC.
fn time_of_day(text: &str) -> Option<i64> {
    let (clock, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));
    let parts: Vec<i64> = clock.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour @ 0..24, minute @ 0..60] if fraction.is_empty() => (hour, minute, 0),
        [hour @ 0..24, minute @ 0..60, second @ 0..=60] => (hour, minute, second),
        _ => return None,
    };
    let nanos: i64 = format!("{fraction:0<9.9}").parse().ok()?;

    let rest: String = rest.chars().filter(|&c| !c.is_whitespace() && c != '.').collect();
    let (hour, zone) = match rest.split_at_checked(2) {
        Some(("am", zone)) if hour <= 12 => (hour % 12, zone),
        Some(("pm", zone)) if hour <= 12 => (hour % 12 + 12, zone),
        _ => (hour, rest.as_str()),
    };
    let zone =
        zone.trim_start_matches("utc").trim_start_matches("gmt").trim_end_matches("utc").replace(':', "");
    let utc_offset_minutes = match (zone.as_str(), zone.parse::<i16>().map(i64::from)) {
        ("" | "z", _) => 0,
        (_, Ok(hours)) if zone.starts_with(['+', '-']) && zone.len() <= 3 => hours * 60,
        (_, Ok(hhmm)) if zone.starts_with(['+', '-']) => hhmm / 100 * 60 + hhmm % 100,
        _ => return None,
    };
    Some(((hour * 60 + minute - utc_offset_minutes) * 60 + second) * NANOS_PER_SECOND + nanos)
}

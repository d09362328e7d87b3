//! Reads the words next to a number for cues to what the number is.

/// What a word says that a nearby number is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cue {
    /// A phone number, even one that looks like any other number.
    Phone,
    /// A phone number, if it looks like one: "call" is also what programs do.
    Contact,
    Ssn,
    /// Some id, which may be a person's.
    Id,
    /// The number of a thing, such as an order or an invoice.
    Reference,
    Version,
}

/// Words that may stand between a cue and its number.
const FILLERS: &str = "a al any anytime app at au auf back direct directly est her him his ist is it its le me mi mich moi my \
    n new no nr num number numbers nummer numero numéro número old on op or our please registered s sie sous the them \
    their time to under unter us via was you your es è en na på meg mig по на номер";
/// The only words that may stand between a number and a cue that says it is not personal. In "my
/// order, and my number is", the cue "order" does not apply.
const LABEL_FILLERS: &str =
    "n no nr num number numbers nummer numero numéro número is was ist es est номер";
const NUMBER_WORDS: &str = "number nummer numero numéro número numer номер";
const OWNERS: &str = "my our his her mein meine mon mi mio meu mijn mitt mój мой";
const SSN_WORDS: &str = "ssn ss social itin tin";
const PHONE_WORDS: &str = "tel tél tlf tfn ph fax cell cel mob handy gsm móvil movil portable landline hotline \
    helpline msisdn sms sdt sđt тел моб";
/// Phone cues that count inside a longer word too, as in `homePhone` and "Telefonnummer".
const PHONE_STEMS: &str = "phone telefo teléfo telepon mobil mobiel celula cellula whats rufnummer puhelin \
    телефон τηλέφωνο 电话 手机 電話 手機 携帯 전화 휴대폰 연락처 هاتف جوال موبايل تلفن טלפון फोन फ़ोन मोबाइल โทร thoại";
const CONTACT_WORDS: &str = "call called calling dial ring rang text txt reach reached reachable contact answering \
    messages message desk office home work line llama llámame llamar appelle appelez appeler joignable chiama \
    chiamami ligue liga bel ruf rufen erreichbar zadzwoń звоните позвоните";
const REFERENCE_WORDS: &str = "order orders invoice tracking sku isbn issn ean upc gtin imei ref reference serial \
    part ticket case po item model build job run trace transaction txn confirmation booking shipment batch lot \
    license licence policy zip rechnung bestellung commande facture pedido factura timestamp ts offset seed";
const VERSION_WORDS: &str = "v ver version versions release firmware build section chapter clause upgrade \
    upgraded update updated patch driver oid";
const CARD_STEMS: &str = "card carte cartão carta tarjeta karte kaart kort карт 卡 カード 카드 visa amex maestro \
    diners jcb discover unionpay debit credit";
const NETWORK_WORDS: &str = "ip ips ipv addr address host server from dns ping client peer connect connected \
    http https ssh src dst gateway proxy remote nameserver allow block blocked";
/// Words that follow an amount.
const UNITS: &str =
    "eur euro euros usd gbp chf kr kč zł руб bytes kb mb gb ms ns km kg people users";

/// The cue that ends `before`, if fillers alone follow it.
pub(super) fn nearest(before: &str) -> Option<Cue> {
    let said = Vec::from_iter(words(before).rev());
    let count = said
        .iter()
        .take_while(|word| {
            [FILLERS, NUMBER_WORDS, OWNERS]
                .iter()
                .any(|list| is_in(list, word))
        })
        .count();
    let (fillers, rest) = said.split_at(count);
    let personal = match rest {
        [word, first, ..] if is_in("security sec", word) && first.starts_with("soc") => {
            Some(Cue::Ssn)
        }
        [word, ..] if is_in(SSN_WORDS, word) => Some(Cue::Ssn),
        [word, ..] => of_phone(word),
        [] => None,
    };
    let is_own_number = [NUMBER_WORDS, OWNERS]
        .iter()
        .all(|list| fillers.iter().any(|word| is_in(list, word)));
    personal
        .or(is_own_number.then_some(Cue::Contact))
        .or_else(|| label(before))
}

/// The cue in the number's own clause that marks it as an id, a version or a reference.
fn label(before: &str) -> Option<Cue> {
    let clause = before.rsplit([',', ';', '!', '?', '\n']).next()?;
    let is_abbreviation = |earlier: &str| {
        words(earlier)
            .next_back()
            .is_some_and(|word| word.len() <= 3)
    };
    let clause = clause
        .rsplit_once(". ")
        .filter(|(earlier, _)| !is_abbreviation(earlier))
        .map_or(clause, |(_, last)| last);
    let mut words = words(clause)
        .rev()
        .filter(|word| !is_in(LABEL_FILLERS, word));
    match words.next()?.as_str() {
        "id" => Some(Cue::Id),
        "to" => words
            .next()
            .filter(|word| is_in(VERSION_WORDS, word))
            .map(|_| Cue::Version),
        word if is_in(VERSION_WORDS, word) => Some(Cue::Version),
        word => is_in(REFERENCE_WORDS, word).then_some(Cue::Reference),
    }
}

/// The cue that `after` starts with, as in "is my number".
pub(super) fn trailing(after: &str) -> Option<Cue> {
    match words(after.strip_prefix(" is my ")?).next()?.as_str() {
        word if is_in(SSN_WORDS, word) => Some(Cue::Ssn),
        word => of_phone(word).or(is_in(NUMBER_WORDS, word).then_some(Cue::Contact)),
    }
}

/// Whether `after` starts with a label such as "fax".
pub(super) fn is_labelled_phone(after: &str) -> bool {
    let mut words = words(after.split(':').next().unwrap_or_default());
    // A label with a colon belongs to the next number.
    let is_label = words
        .next()
        .is_some_and(|word| is_in("office fax mobile cell home work phone", &word));
    after.starts_with([' ', '-']) && is_label && (!after.contains(':') || words.count() > 1)
}

pub(super) fn is_amount(before: &str, after: &str) -> bool {
    let is_currency = |c| matches!(c, '$' | '£' | '¥' | '\u{20a0}'..='\u{20c0}');
    let after = after.trim_start_matches([' ', '\u{a0}']);
    before.ends_with(is_currency)
        || after.starts_with('%') && !super::digits::starts_with_escape(after.as_bytes())
        || after.starts_with(|c| c != '$' && is_currency(c))
        || after.starts_with(char::is_alphabetic)
            && words(after).next().is_some_and(|word| is_in(UNITS, &word))
}

pub(super) fn mentions_card(before: &str) -> bool {
    words(before).any(|word| has_stem(CARD_STEMS, &word) || is_in("cc pan ccn", &word))
}

pub(super) fn mentions_network(before: &str) -> bool {
    words(before).any(|word| is_in(NETWORK_WORDS, &word))
}

fn of_phone(word: &str) -> Option<Cue> {
    let is_device = ["iphone", "headphone", "microphone", "automobil"]
        .iter()
        .any(|device| word.contains(device));
    if is_in(PHONE_WORDS, word) || has_stem(PHONE_STEMS, word) && !is_device {
        return Some(Cue::Phone);
    }
    is_in(CONTACT_WORDS, word).then_some(Cue::Contact)
}

/// The words of `text` in lower case, split at `camelCase` too. A run of digits is a word, so that
/// it ends a search.
fn words(text: &str) -> impl DoubleEndedIterator<Item = String> {
    let mut words = Vec::<String>::new();
    let mut last = ' ';
    for c in text.replace("\\n", " ").replace("iPhone", "iphone").chars() {
        let is_letter = |c: char| {
            c.is_alphanumeric() || matches!(c, '\u{300}'..='\u{36f}' | '\u{900}'..='\u{e7f}')
        };
        let is_break = !is_letter(last)
            || last.is_lowercase() && c.is_uppercase()
            || last.is_numeric() != c.is_numeric();
        match words.last_mut().filter(|_| !is_break) {
            _ if !is_letter(c) => {}
            Some(word) => word.extend(c.to_lowercase()),
            None => words.push(c.to_lowercase().collect()),
        }
        last = c;
    }
    words.into_iter()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn has_stem(list: &str, word: &str) -> bool {
    list.split(' ').any(|stem| word.contains(stem))
}

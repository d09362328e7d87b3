//! Finds the tool calls in a piece of JavaScript, as Codex's `exec` tool takes it. Only a script that
//! does nothing but call tools with literal arguments and print their results is read. The grammar
//! has no assignment, function or computed name, so such a script can make no other call.

use std::collections::HashMap;

use wardkey_evidence::Json;

/// The most operands and literals in a script. A text of any length counts as one.
const MAX_VALUES: usize = 4_096;
const MAX_CALLS: usize = 64;
const MAX_DEPTH: usize = 16;
/// The names that the grammar gives a meaning, and that no variable may hide.
const RESERVED: [&str; 5] = ["tools", "text", "JSON", "Promise", "await"];
/// The fields that lead from a value to the language's own functions.
const REFLECTIVE: [&str; 3] = ["constructor", "prototype", "__proto__"];
/// The functions besides tools that a script may call.
const FUNCTIONS: [&[&str]; 4] = [
    &["text"],
    &["JSON", "stringify"],
    &["Promise", "all"],
    &["Promise", "allSettled"],
];
const LINE_ENDS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

/// Each call in `script`, as `{tool, args}`. A text that is a call's argument becomes `args.input`.
pub(super) fn calls(script: &str) -> Option<Vec<Json>> {
    let mut parser = Parser {
        rest: script,
        variables: HashMap::new(),
        calls: Vec::new(),
        values: 0,
    };
    while !parser.is_at_end() {
        parser.statement()?;
        parser.eat(";");
    }
    Some(parser.calls)
}

/// Each method reads one part of the grammar, and gives `None` if the script has something else.
struct Parser<'a> {
    rest: &'a str,
    /// The variables so far, each with its value if that is a literal text.
    variables: HashMap<&'a str, Option<String>>,
    calls: Vec<Json>,
    /// How many operands and literals have been read.
    values: usize,
}

impl<'a> Parser<'a> {
    fn statement(&mut self) -> Option<()> {
        if self.eat_word("const") || self.eat_word("let") {
            return self.declaration();
        }
        if self.eat_word("for") {
            self.expect("(")?;
            self.eat_word("const").then_some(())?;
            self.declare()?;
            self.eat_word("of").then_some(())?;
            self.expression(0)?;
            self.expect(")")?;
            let has_braces = self.eat("{");
            self.expression(0)?;
            self.eat(";");
            return (!has_braces || self.eat("}")).then_some(());
        }
        // After a line with no semicolon, a bracket or a template would continue that line as a call.
        self.rest.starts_with(is_in_name).then_some(())?;
        self.expression(0)
    }

    fn declaration(&mut self) -> Option<()> {
        if let Some((_, close)) = [("[", "]"), ("{", "}")]
            .into_iter()
            .find(|(open, _)| self.eat(open))
        {
            self.list(close, Self::declare)?;
            self.expect("=")?;
            return self.expression(0);
        }
        let name = self.name()?;
        self.expect("=")?;
        let text = self.string();
        if text.is_none() {
            self.expression(0)?;
        }
        self.add_variable(name, text)
    }

    fn declare(&mut self) -> Option<()> {
        let name = self.name()?;
        self.add_variable(name, None)
    }

    fn add_variable(&mut self, name: &'a str, text: Option<String>) -> Option<()> {
        (!RESERVED.contains(&name) && self.variables.insert(name, text).is_none()).then_some(())
    }

    fn expression(&mut self, depth: usize) -> Option<()> {
        loop {
            self.count_value(depth)?;
            self.eat_word("await");
            self.operand(depth)?;
            self.fields()?;
            if !self.eat("+") && !self.eat("??") {
                return Some(());
            }
        }
    }

    fn count_value(&mut self, depth: usize) -> Option<()> {
        self.values += 1;
        (depth < MAX_DEPTH && self.values <= MAX_VALUES).then_some(())
    }

    fn operand(&mut self, depth: usize) -> Option<()> {
        if self.eat("(") {
            self.expression(depth + 1)?;
            return self.expect(")");
        }
        if self.eat("[") {
            return self.list("]", |parser| parser.expression(depth + 1));
        }
        if self.scalar().is_some() {
            return Some(());
        }
        let name = self.name()?;
        if name == "tools" {
            return self.tool_call();
        }
        if self.variables.contains_key(name) {
            return Some(());
        }
        let mut path = vec![name];
        if self.eat(".") {
            path.push(self.name()?);
        }
        FUNCTIONS.contains(&path.as_slice()).then_some(())?;
        self.expect("(")?;
        self.expression(depth + 1)?;
        // `JSON.stringify` would call a function in its second place.
        while self.eat(",") {
            self.scalar()?;
        }
        self.expect(")")
    }

    /// Reads any number of `.name`, `?.name` and `[0]`.
    fn fields(&mut self) -> Option<()> {
        loop {
            if self.eat(".") || self.eat("?.") {
                self.name().filter(|name| !REFLECTIVE.contains(name))?;
            } else if self.eat("[") {
                self.number()?;
                self.expect("]")?;
            } else {
                return Some(());
            }
        }
    }

    fn tool_call(&mut self) -> Option<()> {
        self.expect(".")?;
        let tool = self.name()?;
        self.expect("(")?;
        let argument = match self.name() {
            Some(variable) => Json::String(self.variables.get(variable)?.clone()?),
            None => self.literal(0)?,
        };
        self.expect(")")?;
        let args = match argument {
            Json::Object(_) => argument,
            Json::String(_) => object([("input".to_owned(), argument)]),
            _ => return None,
        };
        self.calls.push(object([
            ("tool".to_owned(), Json::from(tool)),
            ("args".to_owned(), args),
        ]));
        (self.calls.len() <= MAX_CALLS).then_some(())
    }

    fn literal(&mut self, depth: usize) -> Option<Json> {
        self.count_value(depth)?;
        if self.eat("[") {
            let mut items = Vec::new();
            self.list("]", |parser| {
                items.push(parser.literal(depth + 1)?);
                Some(())
            })?;
            return Some(Json::Array(items));
        }
        if self.eat("{") {
            let mut members = HashMap::new();
            self.list("}", |parser| {
                let key = parser
                    .string()
                    .or_else(|| parser.name().map(str::to_owned))?;
                parser.expect(":")?;
                let value = parser.literal(depth + 1)?;
                // The members of `__proto__` would be arguments that no rule sees.
                (key != "__proto__" && members.insert(key, value).is_none()).then_some(())
            })?;
            return Some(object(members));
        }
        self.scalar()
    }

    fn scalar(&mut self) -> Option<Json> {
        let constants = [
            ("true", Json::Bool(true)),
            ("false", Json::Bool(false)),
            ("null", Json::Null),
        ];
        let constant = constants.into_iter().find(|(word, _)| self.eat_word(word));
        constant
            .map(|(_, value)| value)
            .or_else(|| self.string().map(Json::String))
            .or_else(|| self.number())
    }

    fn number(&mut self) -> Option<Json> {
        self.skip_space();
        let (digits, after) = split_while(self.rest, |c| c.is_ascii_digit());
        let number = Json::parse(digits).ok()?;
        self.rest = after;
        Some(number)
    }

    /// Reads a string, or a template with no substitution.
    fn string(&mut self) -> Option<String> {
        self.skip_space();
        let mut chars = self.rest.chars();
        let quote = chars.next().filter(|c| "\"'`".contains(*c))?;
        let mut units = Vec::new();
        loop {
            let c = match chars.next()? {
                c if c == quote => break,
                '$' if quote == '`' && chars.as_str().starts_with('{') => return None,
                '\r' => return None,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'u' => {
                        let (digits, after) = chars.as_str().split_at_checked(4)?;
                        units.push(
                            u16::from_str_radix(digits, 16)
                                .ok()
                                .filter(|_| !digits.starts_with('+'))?,
                        );
                        chars = after.chars();
                        continue;
                    }
                    escaped if escaped.is_ascii_punctuation() => escaped,
                    _ => return None,
                },
                c => c,
            };
            units.extend(c.encode_utf16(&mut [0; 2]).iter());
        }
        let text = String::from_utf16(&units).ok()?;
        self.rest = chars.as_str();
        Some(text)
    }

    /// Reads items with commas between them, and then `close`.
    fn list(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Some(())
    }

    fn name(&mut self) -> Option<&'a str> {
        self.skip_space();
        let (name, after) = split_while(self.rest, is_in_name);
        name.starts_with(|c: char| !c.is_ascii_digit())
            .then_some(())?;
        self.rest = after;
        Some(name)
    }

    fn eat_word(&mut self, word: &str) -> bool {
        self.skip_space();
        self.rest
            .strip_prefix(word)
            .is_some_and(|after| !after.starts_with(is_in_name))
            && self.eat(word)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.skip_space();
        let after = self.rest.strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_space();
        self.rest.is_empty()
    }

    fn skip_space(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let Some(comment) = self.rest.strip_prefix("//") else {
                return;
            };
            self.rest = comment.trim_start_matches(|c| !LINE_ENDS.contains(&c));
        }
    }
}

/// Splits `text` before its first character that `belongs` refuses.
fn split_while(text: &str, belongs: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

fn object(members: impl IntoIterator<Item = (String, Json)>) -> Json {
    Json::Object(members.into_iter().collect())
}

//! Walks the structure of a JSON text. `serde_json` judges the strings and numbers in it.

use super::write::split_plain;
use super::{Json, JsonError, Number, Object};

pub(super) fn parse(text: &str, max_depth: usize, max_values: usize) -> Result<Json, JsonError> {
    let mut parser = Parser {
        rest: text,
        values: 0,
        max_depth,
        max_values,
    };
    let value = parser.value(0)?;
    parser.skip_spaces();
    if parser.rest.is_empty() {
        Ok(value)
    } else {
        Err(fault("there is text after the JSON value"))
    }
}

struct Parser<'a> {
    rest: &'a str,
    values: usize,
    max_depth: usize,
    max_values: usize,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<Json, JsonError> {
        self.values += 1;
        if self.values > self.max_values {
            return Err(fault(format!(
                "the JSON holds more than {} values; send less",
                self.max_values
            )));
        }
        self.skip_spaces();
        match self.rest.as_bytes().first() {
            Some(b'{' | b'[') if depth == self.max_depth => Err(fault(format!(
                "the JSON nests more than {depth} levels deep; flatten it"
            ))),
            Some(b'{') => self.object(depth + 1).map(Json::Object),
            Some(b'[') => self
                .sequence("[", "]", |parser| parser.value(depth + 1))
                .map(Json::Array),
            Some(b'"') => self.string().map(Json::String),
            Some(b'-' | b'0'..=b'9') => self.number().map(Json::Number),
            _ if self.take("true") => Ok(Json::Bool(true)),
            _ if self.take("false") => Ok(Json::Bool(false)),
            _ if self.take("null") => Ok(Json::Null),
            _ => Err(fault("expected a JSON value")),
        }
    }

    fn object(&mut self, depth: usize) -> Result<Object, JsonError> {
        let mut members = self.sequence("{", "}", |parser| {
            let key = parser.string()?;
            parser.require(":")?;
            Ok((key, parser.value(depth)?))
        })?;
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
        match members.array_windows().find(|[(a, _), (b, _)]| a == b) {
            Some([(key, _), _]) => Err(fault(format!(
                "the key \"{key:.80}\" appears twice; send it once"
            ))),
            None => Ok(Object(members)),
        }
    }

    fn sequence<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T, JsonError>,
    ) -> Result<Vec<T>, JsonError> {
        self.require(open)?;
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                self.require(",")?;
            }
            items.push(item(self)?);
        }
        items.shrink_to_fit();
        Ok(items)
    }

    fn string(&mut self) -> Result<String, JsonError> {
        self.skip_spaces();
        if let Some((plain, rest)) = self.rest.strip_prefix('"').map(split_plain)
            && let Some(rest) = rest.strip_prefix('"')
        {
            self.rest = rest;
            return Ok(plain.to_owned());
        }
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let Some(Ok(string)) = strings.next() else {
            return Err(fault("expected a string of whole Unicode characters"));
        };
        self.rest = self.rest.get(strings.byte_offset()..).unwrap_or_default();
        Ok(string)
    }

    fn number(&mut self) -> Result<Number, JsonError> {
        let is_part = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let (literal, rest) = self
            .rest
            .split_at(self.rest.bytes().take_while(is_part).count());
        self.rest = rest;
        Number::from_literal(literal).map_err(fault)
    }

    #[inline]
    fn require(&mut self, token: &str) -> Result<(), JsonError> {
        if self.take(token) {
            Ok(())
        } else {
            Err(fault(format!("expected `{token}` in the JSON")))
        }
    }

    #[inline]
    fn take(&mut self, token: &str) -> bool {
        self.skip_spaces();
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn skip_spaces(&mut self) {
        if self
            .rest
            .as_bytes()
            .first()
            .is_some_and(u8::is_ascii_whitespace)
        {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
        }
    }
}

fn fault(message: impl Into<String>) -> JsonError {
    JsonError(message.into())
}

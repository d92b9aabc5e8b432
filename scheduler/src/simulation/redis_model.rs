//! The Redis commands that the store uses, in memory. Whatever Redis would refuse is a panic.

use std::collections::{BTreeMap, BTreeSet};

use redis::Value;
use tickwheel_common::Span;
use tokio::time::Instant;

use super::world::BEGINNING;

type Bytes = Vec<u8>;

#[derive(Default)]
struct Key {
    /// A hash's fields, or a sorted set's scores.
    fields: BTreeMap<Bytes, Bytes>,
    ranks: BTreeSet<(i64, Bytes)>,
    entries: BTreeMap<i64, [Bytes; 2]>,
    last_entry: i64,
}

pub struct Model {
    keys: BTreeMap<Bytes, Key>,
    began: Instant,
    pub offset: Span,
    mirror: Option<redis::Connection>,
}

fn number(word: &[u8]) -> i64 {
    match word {
        b"-inf" | b"-" => i64::MIN,
        b"+inf" | b"+" => i64::MAX,
        [b'(', digits @ ..] => number(digits) + 1,
        _ => str::from_utf8(word).unwrap().parse().unwrap(),
    }
}

fn text(value: impl ToString) -> Value {
    Value::BulkString(value.to_string().into())
}

fn list<'a>(items: impl Iterator<Item = &'a Bytes>) -> Value {
    Value::Array(items.cloned().map(Value::BulkString).collect())
}

/// Applies the `LIMIT` or `COUNT` among `options`.
fn limited<T>(items: impl Iterator<Item = T>, options: &[Bytes]) -> impl Iterator<Item = T> {
    let (skip, take) = match options {
        [.., word, skip, take] if word == b"LIMIT" => (number(skip), number(take)),
        [word, take] if word == b"COUNT" => (0, number(take)),
        _ => (0, i64::MAX),
    };
    items.skip(skip as usize).take(take as usize)
}

fn is_between(member: &[u8], low: &[u8], high: &[u8]) -> bool {
    let is_beyond = |bound: &[u8], side, end| {
        bound[0] == end
            || member.cmp(&bound[1..]) == side && bound.len() > 1
            || bound[0] == b'[' && member == &bound[1..]
    };
    is_beyond(low, std::cmp::Ordering::Greater, b'-') && is_beyond(high, std::cmp::Ordering::Less, b'+')
}

impl Model {
    pub fn new(mirror: Option<&str>) -> Self {
        let mut mirror = mirror.map(|url| redis::Client::open(url).unwrap().get_connection().unwrap());
        mirror.iter_mut().for_each(|mirror| redis::cmd("FLUSHALL").exec(mirror).unwrap());
        Self { keys: BTreeMap::new(), began: Instant::now(), offset: Span(0), mirror }
    }

    pub fn keys(&self) -> Vec<String> {
        let filled = self.keys.iter().filter(|(_, key)| !key.fields.is_empty());
        filled.map(|(name, _)| String::from_utf8_lossy(name).into_owned()).collect()
    }

    pub fn answer(&mut self, words: &[Bytes]) -> Value {
        let verb = str::from_utf8(&words[0]).unwrap();
        if verb == "TIME" {
            let time = (BEGINNING + self.offset).0 + self.began.elapsed().as_millis() as i64;
            return Value::Array(vec![text(time / 1000), text(time % 1000 * 1000)]);
        }
        if !self.keys.contains_key(&words[1]) {
            self.keys.insert(words[1].clone(), Key::default());
        }
        let (key, arguments) = (self.keys.get_mut(&words[1]).expect("it has just been made"), &words[2..]);
        let read = key.read(verb, arguments);
        if read.is_none() {
            key.write(verb, arguments);
        }
        if let Some(mirror) = &mut self.mirror {
            let real: Value = redis::cmd(verb).arg(&words[1..]).query(mirror).unwrap();
            let as_set = |value: &Value| BTreeSet::from_iter(redis::from_redis_value_ref::<Vec<Bytes>>(value).unwrap());
            let is_alike = |read: &Value| *read == real || verb == "HVALS" && as_set(read) == as_set(&real);
            assert!(read.as_ref().is_none_or(is_alike), "{verb} gave {read:?}, and in Redis {real:?}");
        }
        // No caller reads the answer to a write.
        read.unwrap_or(Value::Nil)
    }
}

impl Key {
    fn read(&self, verb: &str, arguments: &[Bytes]) -> Option<Value> {
        let field = |name| self.fields.get(name).cloned().map_or(Value::Nil, Value::BulkString);
        let entry = |(id, pair): (_, &[Bytes; 2])| Value::Array(vec![text(format!("{id}-0")), list(pair.iter())]);
        let entries = |low, high| {
            let range = number(low)..=number(high);
            self.entries.iter().filter(move |(id, _)| range.contains(id))
        };
        Some(match (verb, arguments) {
            ("HGET", [name]) => field(name),
            ("HMGET" | "ZMSCORE", [_, ..]) => Value::Array(arguments.iter().map(field).collect()),
            ("HVALS", []) => list(self.fields.values()),
            ("ZRANGE", [_, last]) if last == b"-1" => list(self.ranks.iter().map(|(_, member)| member)),
            ("ZRANGEBYLEX", [low, high, options @ ..]) => {
                list(limited(self.fields.keys().filter(|member| is_between(member, low, high)), options))
            }
            ("ZREVRANGEBYLEX", [high, low, options @ ..]) => {
                list(limited(self.fields.keys().rev().filter(|member| is_between(member, low, high)), options))
            }
            ("ZRANGEBYSCORE", [low, high, options @ ..]) => {
                let (range, with_scores) = (number(low)..=number(high), options.iter().any(|it| it == b"WITHSCORES"));
                let members = limited(self.ranks.iter().filter(|(score, _)| range.contains(score)), options);
                list(
                    members
                        .flat_map(|(_, member)| [member].into_iter().chain(with_scores.then(|| &self.fields[member]))),
                )
            }
            ("XRANGE", [low, high, options @ ..]) => {
                Value::Array(limited(entries(low, high), options).map(entry).collect())
            }
            ("XREVRANGE", [high, low, options @ ..]) => {
                Value::Array(limited(entries(low, high).rev(), options).map(entry).collect())
            }
            _ => return None,
        })
    }

    fn write(&mut self, verb: &str, arguments: &[Bytes]) {
        match (verb, arguments) {
            ("UNLINK", []) => *self = Self::default(),
            ("HSET", [_, _, ..]) => {
                self.fields.extend(arguments.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())))
            }
            ("HSETNX", [name, value]) => drop(self.fields.entry(name.clone()).or_insert_with(|| value.clone())),
            ("HINCRBY", [name, step]) => {
                let sum = self.fields.get(name).map_or(0, |value| number(value)) + number(step);
                self.fields.insert(name.clone(), sum.to_string().into());
            }
            ("HDEL", [_, ..]) => arguments.iter().for_each(|name| drop(self.fields.remove(name))),
            ("ZREM", [_, ..]) => arguments.iter().for_each(|member| self.unrank(member)),
            ("ZADD", [_, _, ..]) => {
                for pair in arguments.chunks(2) {
                    self.unrank(&pair[1]);
                    self.fields.insert(pair[1].clone(), pair[0].clone());
                    self.ranks.insert((number(&pair[0]), pair[1].clone()));
                }
            }
            ("ZREMRANGEBYSCORE", [low, high]) => {
                let range = number(low)..=number(high);
                for (_, member) in self.ranks.extract_if(.., |(score, _)| range.contains(score)) {
                    self.fields.remove(&member);
                }
            }
            ("ZREMRANGEBYRANK", [_, last]) => {
                while self.ranks.len() as i64 >= -number(last)
                    && let Some((_, oldest)) = self.ranks.pop_first()
                {
                    self.fields.remove(&oldest);
                }
            }
            ("XADD", [id, name, value]) => {
                assert!(std::mem::replace(&mut self.last_entry, number(id)) < number(id), "stream ids have to rise");
                self.entries.insert(number(id), [name.clone(), value.clone()]);
            }
            _ => panic!("the model has no {verb} with {} arguments", arguments.len()),
        }
    }

    fn unrank(&mut self, member: &Bytes) {
        if let Some(score) = self.fields.remove(member) {
            self.ranks.remove(&(number(&score), member.clone()));
        }
    }
}

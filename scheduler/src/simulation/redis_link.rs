//! The way from a replica to the model of Redis, with its faults, and the running of the real Lua scripts.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::FutureExt;
use mlua::{Function, IntoLua, Lua, LuaOptions, StdLib, Variadic};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use redis::{Arg, Cmd, Pipeline, RedisResult, Value};
use tickwheel_common::Span;
use tokio::time::{Instant, sleep};

use super::{
    redis_model::Model,
    trial::{Options, Sabotage},
    world::millis,
};
use crate::store::{Answer, Link, Servers};

/// The lines of `commit.lua` that refuse a holder which has been replaced.
const FENCE: [&str; 2] =
    ["if lease[1] ~= ARGV[1] then return 0 end", "if tonumber(lease[2]) + 1 ~= tonumber(ARGV[2]) then return 0 end"];

type Words = Vec<Vec<u8>>;

struct Luck {
    random: SmallRng,
    is_calm: bool,
    mishaps: usize,
}

pub struct Redis {
    model: Arc<Mutex<Model>>,
    lua: Lua,
    scripts: Mutex<BTreeMap<Vec<u8>, Function>>,
    has_fence: bool,
    loss: f64,
    luck: Mutex<Luck>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the trial")
}

impl Redis {
    pub fn new(seed: u64, loss: f64, options: &Options) -> Self {
        let model = Arc::new(Mutex::new(Model::new(options.mirror.as_deref())));
        let lua = Lua::new_with(StdLib::STRING | StdLib::MATH, LuaOptions::new()).unwrap();
        let called = model.clone();
        let call = lua.create_function(move |lua, words: Variadic<mlua::LuaString>| {
            let words: Words = words.iter().map(|word| word.as_bytes().to_vec()).collect();
            to_lua(lua, lock(&called).answer(&words))
        });
        lua.globals().set("redis", lua.create_table_from([("call", call.unwrap())]).unwrap()).unwrap();
        let luck = Mutex::new(Luck { random: SmallRng::seed_from_u64(seed), is_calm: true, mishaps: 0 });
        Self { model, lua, scripts: Mutex::default(), has_fence: options.sabotage != Some(Sabotage::Fence), loss, luck }
    }

    pub fn set_calm(&self, is_calm: bool) {
        lock(&self.luck).is_calm = is_calm;
    }

    /// How far its clock is ahead of the ledger's.
    pub fn set_offset(&self, offset: Span) {
        lock(&self.model).offset = offset;
    }

    pub fn keys(&self) -> Vec<String> {
        lock(&self.model).keys()
    }

    pub fn mishaps(&self) -> usize {
        lock(&self.luck).mishaps
    }

    fn mischance(&self) -> bool {
        let mut luck = lock(&self.luck);
        let happens = !luck.is_calm && luck.random.random_bool(self.loss);
        luck.mishaps += usize::from(happens);
        happens
    }

    async fn wait(&self, most_ms: u64) {
        let delay = lock(&self.luck).random.random_range(0..=most_ms);
        if delay > 0 {
            sleep(millis(delay)).await;
        }
    }

    fn answer(&self, words: &[Vec<u8>]) -> Value {
        let script = match &words[0][..] {
            b"EVALSHA" => lock(&self.scripts).get(&words[1]).cloned(),
            b"EVAL" => Some(self.compile(str::from_utf8(&words[1]).unwrap())),
            _ => return lock(&self.model).answer(words),
        };
        let Some(script) = script else { return redis::parse_redis_value(b"-NOSCRIPT not loaded\r\n").unwrap() };
        let (keys, arguments) = words[3..].split_at(str::from_utf8(&words[2]).unwrap().parse().unwrap());
        let list = |words: &[Vec<u8>]| {
            self.lua.create_sequence_from(words.iter().map(|word| self.lua.create_string(word).unwrap()))
        };
        from_lua(script.call((list(keys).unwrap(), list(arguments).unwrap())).unwrap())
    }

    fn compile(&self, source: &str) -> Function {
        let mut body = source.replacen("#!lua", "local KEYS, ARGV = ... --", 1);
        if !self.has_fence && source.contains("Applies a holder's writes") {
            assert!(FENCE.iter().all(|line| source.contains(line)));
            body = FENCE.iter().fold(body, |body, line| body.replace(line, ""));
        }
        let script = self.lua.load(body).into_function().unwrap();
        lock(&self.scripts).insert(redis::Script::new(source).get_hash().into(), script.clone());
        script
    }
}

fn to_lua(lua: &Lua, value: Value) -> mlua::Result<mlua::Value> {
    match value {
        Value::Int(number) => number.into_lua(lua),
        Value::BulkString(bytes) => lua.create_string(bytes)?.into_lua(lua),
        Value::Array(items) => {
            items.into_iter().map(|item| to_lua(lua, item)).collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
        }
        _ => false.into_lua(lua),
    }
}

fn from_lua(value: mlua::Value) -> Value {
    match value {
        mlua::Value::Integer(number) => Value::Int(number),
        mlua::Value::String(bytes) => Value::BulkString(bytes.as_bytes().to_vec()),
        mlua::Value::Table(items) => {
            Value::Array(items.sequence_values().map(|item| from_lua(item.unwrap())).collect())
        }
        mlua::Value::Boolean(false) => Value::Nil,
        other => panic!("a script returned {other:?}"),
    }
}

fn words(command: &Cmd) -> Words {
    command.args_iter().map(|word| if let Arg::Simple(bytes) = word { bytes.to_vec() } else { Vec::new() }).collect()
}

pub struct Route {
    redis: Arc<Redis>,
    cut_until: Mutex<Instant>,
}

impl Route {
    pub fn to(redis: &Arc<Redis>) -> Arc<Self> {
        Arc::new(Self { redis: redis.clone(), cut_until: Mutex::new(Instant::now()) })
    }

    pub fn cut(&self, until: Instant) {
        let mut cut_until = lock(&self.cut_until);
        *cut_until = until.max(*cut_until);
    }

    /// A request may be lost, or arrive long after its sender has given up. So may its reply.
    async fn send(&self, commands: Vec<Words>) -> RedisResult<Vec<Value>> {
        let (redis, is_cut) = (&self.redis, || Instant::now() < *lock(&self.cut_until));
        let answer = |redis: &Redis, commands: &[Words]| commands.iter().map(|words| redis.answer(words)).collect();
        redis.wait(1).await;
        if redis.mischance() {
            let redis = redis.clone();
            tokio::spawn(async move {
                redis.wait(6000).await;
                answer(&redis, &commands)
            });
        } else if !is_cut() && !redis.mischance() {
            let answers = answer(redis, &commands);
            redis.wait(if redis.mischance() { 2500 } else { 1 }).await;
            if !is_cut() && !redis.mischance() {
                return Ok(answers);
            }
        }
        redis.wait(if redis.mischance() { 4000 } else { 200 }).await;
        Err(io::Error::from(io::ErrorKind::TimedOut).into())
    }
}

impl Servers for Arc<Route> {
    fn connect(&self) -> Answer<'_, Arc<dyn Link>> {
        async { Ok(self.clone() as _) }.boxed()
    }
}

impl Link for Route {
    fn query<'a>(&'a self, command: &'a Cmd) -> Answer<'a> {
        async { self.send(vec![words(command)]).await?.remove(0).extract_error() }.boxed()
    }

    fn pipeline<'a>(&'a self, pipeline: &'a Pipeline) -> Answer<'a> {
        async { self.send(pipeline.cmd_iter().map(words).collect()).await.map(Value::Array) }.boxed()
    }
}

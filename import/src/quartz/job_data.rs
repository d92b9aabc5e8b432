//! A job's or a trigger's data as its table has it: a Java-serialized map, or a properties file.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jaded::{Parser, PrimitiveType, Value as Java};
use serde_json::{Value, json};

use super::Data;

const JAVA_MAGIC: [u8; 2] = [0xac, 0xed];
const MOST_BYTES: usize = 64 * 1024;

/// Also says whether it was Java-serialized.
pub(super) fn read(blob: &[u8]) -> Result<(Data, bool)> {
    ensure!(blob.len() <= MOST_BYTES, "its data is over {} KiB", MOST_BYTES >> 10);
    if !blob.starts_with(&JAVA_MAGIC) {
        ensure!(!blob.contains(&0), "its Java-serialized data was damaged by the dump; dump with --hex-blob");
        let properties = java_properties::read(blob).context("its data is neither Java-serialized nor properties")?;
        return Ok((properties.into_iter().map(|(key, value)| (key, value.into())).collect(), false));
    }
    let content = Parser::new(blob).and_then(|mut parser| Ok(parser.read()?));
    let content =
        content.map_err(|cause| anyhow!("its Java-serialized data cannot be read ({cause}); dump with --hex-blob"))?;
    match plain(content.value().context("its Java-serialized data has no map")?)? {
        Value::Object(data) => Ok((data, true)),
        _ => bail!("its Java-serialized data is not a map"),
    }
}

fn plain(value: &Java) -> Result<Value> {
    let object = match value {
        Java::Null => return Ok(Value::Null),
        Java::JavaString(text) | Java::Enum(_, text) => return Ok(text.as_str().into()),
        Java::Primitive(PrimitiveType::Char(letter)) => return Ok(json!(letter)),
        Java::Primitive(PrimitiveType::Byte(byte)) => return Ok(json!(*byte as i8)),
        Java::Primitive(other) => {
            return serde_json::from_str(&other.to_string()).context("its data has a number that JSON lacks");
        }
        Java::Array(items) => return items.iter().map(plain).collect(),
        Java::Object(object) => object,
        _ => bail!("its Java-serialized data has a value that JSON cannot hold; write its params yourself"),
    };
    let class = object.class_name();
    let inner = match class {
        "org.quartz.JobDataMap" => object.get_field("map"),
        _ => object.get_field("value").filter(|inner| class.starts_with("java.lang.") && inner.primitive().is_some()),
    };
    if let Some(inner) = inner {
        return plain(inner);
    }
    let (is_map, is_list) =
        (["java.util.HashMap", "java.util.LinkedHashMap"].contains(&class), class == "java.util.ArrayList");
    let unknown =
        || format!("its Java-serialized data has a {class}, which only Java can read; write its params yourself");
    let mut contents = object.get_annotation(0).filter(|_| is_map || is_list).with_context(unknown)?;
    let capacity = contents.read_i32()?;
    if is_list {
        return (0..capacity).map(|_| plain(contents.read_object()?)).collect();
    }
    let entries = (0..contents.read_i32()?).map(|_| {
        let key = contents.read_object()?.string().with_context(unknown)?.to_owned();
        Ok((key, plain(contents.read_object()?)?))
    });
    entries.collect::<Result<Data>>().map(Value::Object)
}

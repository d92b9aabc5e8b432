use tickwheel_worker::{Context, NoParams, Result, Worker};

async fn list_customers(_: Context, _: NoParams) -> Result<Vec<u64>> {
    Ok((1..=100).collect())
}

async fn bill(context: Context, _: NoParams) -> Result<u64> {
    let customer: u64 = context.item()?;
    Ok(customer * 10)
}

async fn add_up(context: Context, _: NoParams) -> Result<u64> {
    let amounts: Vec<u64> = context.input("bill")?;
    context.log(format_args!("billed {} customers", amounts.len()));
    Ok(amounts.iter().sum())
}

#[tokio::main]
async fn main() -> Result<()> {
    let worker = Worker::from_env().handler("list-customers", list_customers);
    Ok(worker.handler("bill", bill).handler("add-up", add_up).run().await?)
}

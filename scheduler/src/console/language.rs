//! English and Simplified Chinese. A phrase stands in both where it is used, and a keyword here.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    English,
    Chinese,
}

impl Language {
    /// From a tag like `zh-CN`, or a list of them with the favourite first.
    pub fn of(tags: &str) -> Self {
        if tags.trim().to_lowercase().starts_with("zh") { Self::Chinese } else { Self::English }
    }

    pub fn tag(self) -> &'static str {
        self.pick("en", "zh-CN")
    }

    pub fn pick<T>(self, english: T, chinese: T) -> T {
        if self == Self::English { english } else { chinese }
    }

    /// A word of the API, such as a state.
    pub fn keyword(self, word: &str) -> String {
        let chinese = match word {
            "queued" => "排队中",
            "running" => "运行中",
            "succeeded" => "成功",
            "failed" => "失败",
            "cancelled" => "已取消",
            "skipped" => "已跳过",
            "missed" => "已错过",
            "timed_out" => "超时",
            "lost" => "失联",
            "deferred" => "已推迟",
            "paused" => "已暂停",
            "stopped" => "已停止",
            "gateway" => "网关",
            "failing" => "失败中",
            "overdue" => "逾期",
            "blocked" => "受阻",
            "no_worker" => "无执行器",
            "no_success" => "久未成功",
            "draining" => "排空中",
            "pending" => "待触发",
            "fired" => "已触发",
            "schedule" => "调度",
            "trigger" => "手动触发",
            "timer" => "定时器",
            "backfill" => "补跑",
            "parent" => "上游任务",
            "viewer" => "查看者",
            "operator" => "操作员",
            "editor" => "编辑者",
            "admin" => "管理员",
            "created" => "创建",
            "updated" => "修改",
            "deleted" => "删除",
            "resumed" => "恢复",
            "triggered" => "触发",
            "backfilled" => "补跑",
            "retried" => "重试",
            "set_timers" => "设置定时器",
            "cancelled_timers" => "取消定时器",
            "drained" => "排空",
            "signed_in" => "登录",
            "job" => "任务",
            "calendar" => "日历",
            "user" => "用户",
            "token" => "令牌",
            "worker" => "执行器",
            "console" => "控制台",
            "ran" => "已运行",
            "overlap" => "重叠",
            "no_handler" => "无处理器",
            "limit" => "达到上限",
            "outage" => "服务中断",
            "not_due" => "未到期",
            "forgotten" => "记录已清除",
            "moved" => "已改期",
            "exists" => "已存在",
            "already_fired" => "已触发",
            "unknown" => "未知",
            "ready" => "正常",
            "down" => "异常",
            other => other,
        };
        self.pick(word.replace('_', " "), chinese.to_owned())
    }
}

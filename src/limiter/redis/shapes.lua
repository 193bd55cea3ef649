-- The arithmetic of each shape of limit. It is that of src/admit/limits, and a test runs the same operations through both.

local min, max, huge = math.min, math.max, math.huge
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local WINDOW_STEP = 0.5
local SHORTEST_CALENDAR_WAIT = 1 -- for a process whose clock is behind the store's
local SAME_CHARGE, SAME_REPORT = 0.05, 0.1 -- charges this close are kept, and corrections reported, as one
local MOST_OWED = 32

---@alias State table What the record keeps of one limit.
---@alias Rule table A `Rule` of src/admit/fleet/rule.rs.
---@class Shape
---@field new fun(r: Rule): State
---@field advance fun(s: State, r: Rule, sent: number) `sent` was charged by processes that lack the rule.
---@field used fun(s: State, r: Rule): number
---@field room fun(s: State, r: Rule): number
---@field floor fun(s: State, r: Rule, used: number) Makes sure that at least this much is used.
---@field wait fun(s: State, r: Rule, amount: number): number
---@field take fun(s: State, r: Rule, amount: number, sent_at: number)
---@field correct fun(s: State, r: Rule, change: number, charged_at: number)
---@field lasts fun(s: State, r: Rule): number How long until nothing is used.
local bucket, window, calendar = {}, {}, {}
---@type table<string, Shape>
local shapes = { bucket = bucket, window = window, calendar = calendar }

-- A bucket's `owed` lists when, how much, when, how much: what each charge took and refill has not replaced. Refill
-- replaces the newest first. A refund comes only from charges up to its own, since any more would have overflowed.

---@type fun(s: State, at: number, amount: number)
local function owe(s, at, amount)
  if amount <= 1e-6 then return end
  local owed = s.owed or {}
  local count = #owed
  s.owed = owed
  if count > 0 and at < owed[count - 1] + SAME_CHARGE then
    owed[count] = owed[count] + amount
    return
  end
  owed[count + 1], owed[count + 2] = at, amount
  if count < 2 * MOST_OWED then return end
  -- Merging into the next later charge errs toward refunding less.
  local least = 2
  for i = 4, count, 2 do
    if owed[i] < owed[least] then least = i end
  end
  owed[least + 2] = owed[least + 2] + owed[least]
  table.remove(owed, least)
  table.remove(owed, least - 1)
end

---@type fun(s: State, up_to: number, amount: number): number
local function repay(s, up_to, amount)
  local owed, left = s.owed or {}, amount
  for i = #owed, 2, -2 do
    if left <= 0 then break end
    if owed[i - 1] <= up_to then
      local part = min(owed[i], left)
      owed[i], left = owed[i] - part, left - part
      if owed[i] <= 1e-6 then
        table.remove(owed, i)
        table.remove(owed, i - 1)
      end
    end
  end
  s.owed = owed[1] and owed or nil
  return amount - left
end

function bucket.new(r) return { level = r.capacity, at = now, full_at = 0 } end
function bucket.advance(s, r, sent)
  local level = s.level + r.rate * max(now - s.at, 0) - sent
  if level >= r.capacity and s.level < r.capacity then s.full_at = now - (level - r.capacity) / max(r.rate, 1e-9) end
  s.level, s.at = min(level, r.capacity), max(now, s.at)
  local unlisted = r.capacity - s.level
  for i = 2, s.owed and #s.owed or 0, 2 do unlisted = unlisted - s.owed[i] end
  -- An earlier release keeps no list, and tells only when the bucket was last full.
  if unlisted > 0 then owe(s, s.owed and now or s.full_at, unlisted) else repay(s, huge, -unlisted) end
end
function bucket.used(s, r) return r.capacity - s.level end
function bucket.room(s, r) return s.level - (r.margin or 0) end
function bucket.floor(s, r, used)
  local missing = max(used - bucket.used(s, r), 0)
  s.level = s.level - missing
  owe(s, 0, missing)
end
function bucket.wait(s, r, amount)
  local short = min(amount + (r.margin or 0), r.capacity) - s.level
  return short > 0 and s.at - now + short / max(r.rate, 1e-9) or 0
end
function bucket.take(s, r, amount)
  if s.level >= r.capacity then s.at = max(s.at, now + (r.lag or 0)) end
  s.level = s.level - amount
  owe(s, now, amount)
end
function bucket.correct(s, r, change, charged_at)
  if change > 0 then return bucket.take(s, r, max(min(change, s.level + r.capacity), 0)) end
  s.level = s.level + repay(s, charged_at + SAME_REPORT, -change)
end
function bucket.lasts(s, r) return (r.capacity - s.level) / max(r.rate, 1e-9) end

-- `log` holds {when, amount} in order of time. A reservation is entered at the time that it will be sent.
function window.new() return { log = {}, sum = 0 } end
function window.take(s, _, amount, at)
  local log, i = s.log, #s.log
  at = math.ceil(at / WINDOW_STEP) * WINDOW_STEP
  while i > 0 and log[i][1] > at do i = i - 1 end
  if i > 0 and log[i][1] == at then log[i][2] = log[i][2] + amount else table.insert(log, i + 1, { at, amount }) end
  s.sum = s.sum + amount
end
function window.advance(s, r, sent)
  while s.log[1] and s.log[1][1] + r.span <= now do s.sum = s.sum - table.remove(s.log, 1)[2] end
  if not s.log[1] then s.sum = 0 end
  if sent > 0 then window.take(s, r, sent, now) end
end
function window.used(s) return s.sum end
function window.room(s, r) return r.capacity - s.sum end
function window.floor(s, r, used)
  local missing = used - s.sum
  for i = 0, missing > 0 and 11 or -1 do window.take(s, r, missing / 12, now - i * r.span / 12) end
end
function window.wait(s, r, amount)
  local short, wait = s.sum + min(amount, r.capacity) - r.capacity, 0
  for _, entry in ipairs(s.log) do
    if short <= 1e-6 then break end
    short, wait = short - entry[2], entry[1] + r.span - now
  end
  return wait
end
function window.correct(s, r, change, charged_at)
  if charged_at + r.span <= now then return end
  if change > 0 then return window.take(s, r, change, charged_at) end
  for i = #s.log, 1, -1 do
    local entry = s.log[i]
    if entry[1] < charged_at + WINDOW_STEP then
      local part = min(-change, entry[2])
      entry[2], s.sum, change = entry[2] - part, s.sum - part, change + part
    end
  end
end
function window.lasts(s, r) return s.log[1] and s.log[#s.log][1] + r.span - now or 0 end

-- `ends` is 0 until a process whose own clock has reached the new period says when that ends. A new billing
-- day moves it.
function calendar.new() return { used = 0, began = now, ends = 0 } end
function calendar.advance(s, r, sent)
  s.used = max(s.used + sent, 0)
  if s.ends > 0 and now >= s.ends then s.used, s.began, s.ends = 0, s.ends, 0 end
  if r.ends > now and (s.ends == 0 or (r.day and r.day ~= s.day)) then s.ends, s.day = r.ends, r.day end
end
function calendar.used(s) return s.used end
function calendar.room(s, r) return r.capacity - s.used end
function calendar.floor(s, r, used) if r.ends == s.ends then s.used = max(s.used, used) end end
function calendar.wait(s, r, amount)
  local fits = amount == 0 or s.used + min(amount, r.capacity) <= r.capacity * (1 + 1e-12)
  return fits and 0 or max(s.ends - now, SHORTEST_CALENDAR_WAIT)
end
function calendar.take(s, _, amount) s.used = s.used + amount end
function calendar.correct(s, _, change, charged_at)
  if change > 0 or charged_at >= s.began then s.used = max(s.used + change, 0) end
end
function calendar.lasts(s) return s.ends - now end

-- A hold is stored as the time when it came and then its text. This takes its place when it is settled, so that a report
-- which is sent twice does not bring it back.
---@type fun(text: string): string
local function settled(text) return 'settled ' .. redis.sha1hex(text) end

// How long a join may wait: its timeout, its warnings and its business hours.

import { momentOf } from "../../lib/nodes.js";
import { html } from "../../lib/ui.js";
import { useEntry, useValue } from "../draft.js";
import {
  CheckField,
  ChoiceField,
  DurationField,
  Field,
  Group,
  ListField,
  RowsField,
  TextField,
  TextInput,
  objectOf,
  splitList,
} from "../fields.js";

const WEEK = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const DAY_MINUTES = 24 * 60;
const STARTS = [
  ["open", "The first event"],
  ["last_event", "The latest branch"],
];
const ZONES = Intl.supportedValuesOf("timeZone");

const keyOf = (day) => day.slice(0, 3).toLowerCase();

const OFFICE_HOURS = {
  timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  holidays: [],
  days: Object.fromEntries(WEEK.slice(0, 5).map((day) => [keyOf(day), ["09:00-17:00"]])),
};

/** A word processor turns the hyphen into a dash. */
const rangesIn = (text) => splitList(text.replace(/[–—]/g, "-"));

/** The day as a bar, on which a slip such as 9:00-5:00 shows. */
function DayBar({ ranges }) {
  const parts = ranges.flatMap((range) => {
    const [, ...digits] = range.match(/^(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d)$/) ?? [];
    const [from, to] = [digits[0] * 60 + +digits[1], digits[2] * 60 + +digits[3]];
    if (!digits.length) return [];
    return from < to
      ? [[from, to]]
      : [
          [from, DAY_MINUTES],
          [0, to],
        ];
  });
  const share = (minutes) => `${(minutes / DAY_MINUTES) * 100}%`;
  const part = ([from, to]) => html`<i style=${{ left: share(from), width: share(to - from) }} />`;
  return html`<span class="day-bar" aria-hidden="true">${parts.map(part)}</span>`;
}

function DayField({ day }) {
  const path = `businessHours.days.${keyOf(day)}`;
  const [text, setText] = useEntry(path, (ranges = []) => ranges.join(", "), rangesIn);
  const control = (ties) => html`
    <${TextInput} ...${ties} value=${text} onText=${setText} placeholder="Closed" />
    <${DayBar} ranges=${rangesIn(text)} />
  `;
  return html`<${Field} class="day" path=${path} label=${day} control=${control} />`;
}

const BusinessHours = () =>
  html`<div class="item wide">
    <div class="grid">
      <${TextField} path="businessHours.timezone" label="Time zone" empty="UTC" suggestions=${ZONES} />
      <${TextField}
        path="businessHours.country" label="Public holidays of" empty=${null}
        placeholder="Such as DE or DE-BY"
      />
      <${Group}
        path="businessHours.days" label="Open hours"
        hint="Ranges such as 09:00-12:00, 13:00-17:00. One may run past midnight."
      >
        ${WEEK.map((day) => html`<${DayField} day=${day} />`)}
      <//>
      <${RowsField}
        path="businessHours.holidays" label="Closed on" what="a holiday"
        columns=${[{ label: "Holiday", type: "date" }]}
        show=${(days) => days.map((day) => [day])} convert=${(rows) => rows.flat()}
      />
      <${RowsField}
        path="businessHours.dates" label="Dates with other hours" what="a date"
        columns=${[
          { label: "Date", type: "date" },
          { label: "Hours", placeholder: "Closed" },
        ]}
        show=${(dates = {}) => Object.entries(dates).map(([date, own]) => [date, own.join(", ")])}
        convert=${(rows) => objectOf(rows.map(([date, text]) => [date, rangesIn(text)]))}
      />
    </div>
  </div>`;

export function TimeFields() {
  const [hours] = useValue("businessHours");
  const moment = (own) => momentOf(own, hours);
  return html`
    <${DurationField}
      class="first" path="timeoutSeconds" label="Timeout" empty=${null} inDays=${!hours}
      placeholder="None" hint="Such as 90s, 15m or 2h."
    />
    <${ChoiceField} path="timeoutFrom" label="Counted from" choices=${STARTS} />
    <${ListField}
      path="warnAt" label="Warn at" empty=${null} showItem=${moment} placeholder="Never" wide
      hint="Moments such as 15m, 80%, at which a join that still waits gives a warning."
    />
    <${CheckField}
      path="businessHours" label="Count only business hours" on=${OFFICE_HOURS} off=${null}
    />
    ${hours && html`<${BusinessHours} />`}
  `;
}

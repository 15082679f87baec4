// Reads a chart's points by pointer, finger or keyboard. What is chosen is written below the chart, where a
// screen reader announces it.
"use strict";

const FINGER_PX = 16;
const POINTS_IN_A_PAGE = 10;
const lastRead = new WeakMap(); // for each panel, the time and kind of the point that was read last

const timeOf = (point) => Number(point.dataset.at);
const kindOf = (point) => point.classList[0];

function show(panel, point) {
  if (!point) return;
  document.querySelector(".panel .read")?.classList.remove("read");
  point.classList.add("read");
  lastRead.set(panel, { at: timeOf(point), kind: kindOf(point) });
  panel.closest(".chart").querySelector(".reading").textContent = point.textContent;
}

function readAtPointer(event) {
  const panel = event.target.closest?.(".panel");
  if (!panel) return;
  const away = (point) => {
    const { left, right } = point.getBoundingClientRect();
    return Math.max(left - event.clientX, event.clientX - right, 0);
  };
  const nearest = (kind) => [...panel.querySelectorAll(kind)].sort((a, b) => away(a) - away(b))[0];
  const mark = nearest(".mark");
  show(panel, mark && away(mark) <= FINGER_PX ? mark : nearest(".tip"));
}

// A refresh redraws the points, so the place is found again by its time. With none yet, it is past the newest.
function placeIn(panel, points) {
  const last = lastRead.get(panel);
  if (!last) return points.length;
  const marked = points.findIndex((point) => point.classList.contains("read"));
  if (marked >= 0) return marked;
  const same = points.findIndex((point) => timeOf(point) === last.at && kindOf(point) === last.kind);
  return same >= 0 ? same : points.findLastIndex((point) => timeOf(point) <= last.at);
}

function readByKey(event) {
  const panel = event.target;
  if (!panel.matches?.(".panel") || event.altKey || event.ctrlKey || event.metaKey) return;
  const points = [...panel.querySelectorAll(".tip, .mark")].sort((a, b) => timeOf(a) - timeOf(b));
  const place = placeIn(panel, points);
  const wanted = {
    ArrowLeft: place - 1,
    ArrowRight: place + 1,
    PageUp: place - POINTS_IN_A_PAGE,
    PageDown: place + POINTS_IN_A_PAGE,
    Home: 0,
    End: points.length - 1,
  }[event.key];
  if (wanted === undefined) return;
  event.preventDefault();
  show(panel, points[Math.min(Math.max(wanted, 0), points.length - 1)]);
}

document.addEventListener("pointerdown", readAtPointer);
document.addEventListener("pointermove", readAtPointer);
document.addEventListener("keydown", readByKey);

#include <algorithm>
#include <cmath>

#include "bench/latency/report.h"

namespace bench {
namespace {

constexpr double kLeft = 70, kRight = 740, kTop = 50, kBottom = 530, kLegendStep = 19;

// A logarithmic axis, whose ends are whole powers of two.
struct Axis {
  double from, to;  // in pixels
  double least = HUGE_VAL, most = -HUGE_VAL;

  void Cover(double value) {
    if (!(value > 0)) return;
    least = std::min(least, std::floor(std::log2(value)));
    most = std::max({most, std::ceil(std::log2(value)), least + 1});
  }
  double Place(double value) const {
    return from + (to - from) * (std::log2(value) - least) / (most - least);
  }
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    if (least > most) return ticks;
    int span = static_cast<int>(most - least);
    for (int i = 0; i <= span; i += span / 10 + 1) ticks.push_back(std::exp2(least + i));
    return ticks;
  }
};

std::string Label(double x, double y, const char *anchor, const std::string &text) {
  std::string escaped;
  for (char c : text) escaped += c == '<' || c == '&' ? Format("&#%d;", c) : std::string(1, c);
  return Format("<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>\n", x, y, anchor,
                escaped.c_str());
}

std::string Line(double x1, double y1, double x2, double y2, const std::string &style) {
  return Format("<path d='M%.1f,%.1f L%.1f,%.1f' %s/>\n", x1, y1, x2, y2, style.c_str());
}

std::string Grid(const Axis &x, const Axis &y) {
  const char *faint = "stroke='#ddd'";
  std::string svg = Label((kLeft + kRight) / 2, kBottom + 42, "middle", "bytes on each rank");
  svg += Label(kLeft - 8, kTop - 14, "end", "us");
  for (double bytes : x.Ticks()) {
    svg += Line(x.Place(bytes), kTop, x.Place(bytes), kBottom, faint);
    svg += Label(x.Place(bytes), kBottom + 20, "middle", SizeName(static_cast<size_t>(bytes)));
  }
  for (double time : y.Ticks()) {
    svg += Line(kLeft, y.Place(time), kRight, y.Place(time), faint);
    svg += Label(kLeft - 8, y.Place(time) + 4, "end", Format("%.4g", time));
  }
  return svg;
}

bool IsBaseline(Family family) {
  return family == Family::kBare || family == Family::kLlSession || family == Family::kBarrier ||
         family == Family::kNccl;
}

bool IsDrawn(const Row &row) { return row.Latency() > 0 && row.wrong == 0; }

// Baselines are dashed.
std::string Series(const Results &results, const std::string &name, int index, const Axis &x,
                   const Axis &y) {
  std::string colour = Format("hsl(%d,75%%,%d%%)", index * 137 % 360, 30 + index % 3 * 10);
  std::string style = "stroke='" + colour + "' stroke-width='1.5' fill='none'";
  std::string points, dots;
  bool dashed = false;
  for (const Row &row : results.rows) {
    if (row.name != name || !IsDrawn(row)) continue;
    double at_x = x.Place(static_cast<double>(row.bytes)), at_y = y.Place(row.Latency());
    points += Format("%.1f,%.1f ", at_x, at_y);
    dots += Format("<circle cx='%.1f' cy='%.1f' r='2' fill='%s'/>\n", at_x, at_y, colour.c_str());
    dashed = IsBaseline(row.family);
  }
  if (dashed) style += " stroke-dasharray='6 3'";
  double legend = kTop + kLegendStep * index;
  return "<polyline points='" + points + "' " + style + "/>\n" + dots +
         Line(kRight + 25, legend, kRight + 55, legend, style) +
         Label(kRight + 62, legend + 4, "start", name);
}

}  // namespace

std::string Plot(const Results &results) {
  Axis x{kLeft, kRight}, y{kBottom, kTop};
  Figure floor = results.floor.AllReduce();
  y.Cover(floor);
  for (const Row &row : results.rows) {
    if (!IsDrawn(row)) continue;
    x.Cover(static_cast<double>(row.bytes));
    y.Cover(row.Latency());
  }

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 960 590' font-family='sans-serif' "
      "font-size='13'>\n<rect width='960' height='590' fill='white'/>\n";
  svg += Label(kLeft, 24, "start", "Latency, " + Caption(results)) + Grid(x, y);
  if (floor > 0) {
    svg += Line(kLeft, y.Place(floor), kRight, y.Place(floor), "stroke='black'");
    svg += Label(kRight - 4, y.Place(floor) - 5, "end", "floor");
  }
  int index = 0;
  for (const std::string &name : results.Names()) svg += Series(results, name, index++, x, y);
  return svg + "</svg>\n";
}

}  // namespace bench

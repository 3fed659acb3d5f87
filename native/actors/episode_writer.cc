#include "actors/episode_writer.h"

#include <thread>

namespace hucc {
namespace {

void Append(std::vector<std::byte>& column, const void* data, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  column.insert(column.end(), first, first + bytes);
}

void AppendRow(std::span<std::vector<std::byte>> columns, const Batch& batch, std::size_t row) {
  for (std::size_t f = 0; f < batch.spec().size(); ++f)
    Append(columns[f], batch.At(f, row), batch.row_bytes(f));
}

}  // namespace

EpisodeWriter::EpisodeWriter(std::vector<std::size_t> shares, std::size_t max_steps)
    : max_steps_(max_steps) {
  for (std::size_t share : shares) {
    lanes_.push_back({share});
    missing_ += share;
  }
  Unstall();
}

void EpisodeWriter::Unstall() {
  playing_ = 0;
  for (Lane& lane : lanes_) {
    lane.waiting = false;
    playing_ += lane.wanted > 0;
  }
}

void EpisodeWriter::Attach(const Experience& experience) {
  Require(!experience_ && experience.observation.rows() == lanes_.size(), "give each env a share");
  const Spec &observed = experience.observation.spec(), &decided = experience.decision.spec();
  action_ = Find(decided, "action").value();
  step_spec_ = Join({FieldOf<float>("reward"), decided[action_]}, observed);
  end_spec_ = Join({FieldOf<std::int64_t>("length"), FieldOf<bool>("terminated")},
                   WithPrefix("final.", observed));
  for (Lane& lane : lanes_) {
    lane.steps.resize(step_spec_.size());
    lane.ends.resize(end_spec_.size());
  }
  experience_.emplace(experience);
}

bool EpisodeWriter::AwaitRoom(Seconds timeout) {
  if (playing_ == 0) std::this_thread::sleep_for(timeout);
  return playing_ > 0;
}

void EpisodeWriter::RecordDecision() {
  const Batch& decision = experience_->decision;
  for (std::size_t env = 0; env < lanes_.size(); ++env) {
    Lane& lane = lanes_[env];
    if (lane.wanted == 0 || lane.waiting) continue;
    Append(lane.steps[1], decision.At(action_, env), decision.row_bytes(action_));
    AppendRow(std::span(lane.steps).subspan(2), experience_->observation, env);
  }
}

void EpisodeWriter::RecordOutcome() {
  for (std::size_t env = 0; env < lanes_.size(); ++env) {
    Lane& lane = lanes_[env];
    const Ending ending = experience_->endings[env];
    const bool goes_on = ending == Ending::kNone;
    if (lane.wanted == 0 || lane.waiting) continue;
    Append(lane.steps[0], &experience_->rewards[env], sizeof(float));
    if (ending == Ending::kVoid) {
      for (std::size_t f = 0; f < lane.steps.size(); ++f)
        lane.steps[f].resize(lane.steps[f].size() - step_spec_[f].bytes());
      continue;
    }
    if (static_cast<std::size_t>(++lane.length) < max_steps_ && goes_on) continue;
    const bool terminated = ending == Ending::kTerminated;
    Append(lane.ends[0], &lane.length, sizeof lane.length);
    Append(lane.ends[1], &terminated, sizeof terminated);
    AppendRow(std::span(lane.ends).subspan(2),
              goes_on ? experience_->observation : experience_->final_observation, env);
    lane.length = 0;
    lane.waiting = goes_on;
    --lane.wanted;
    --missing_;
    if (lane.wanted == 0 || lane.waiting) --playing_;
  }
}

Batch EpisodeWriter::Merge(const Spec& spec, std::vector<Lane>& lanes, Columns Lane::* part) {
  const auto rows_of = [&](const Lane& lane) { return (lane.*part)[0].size() / spec[0].bytes(); };
  std::size_t rows = 0;
  for (const Lane& lane : lanes) rows += rows_of(lane);
  Batch batch(spec, rows);
  rows = 0;
  for (Lane& lane : lanes) {
    std::vector<const std::byte*> columns;
    for (const auto& column : lane.*part) columns.push_back(column.data());
    batch.Write(rows, columns, 0, rows_of(lane));
    rows += rows_of(lane);
    lane.*part = Columns(spec.size());
  }
  return batch;
}

EpisodeWriter::Episodes EpisodeWriter::Take() {
  Require(experience_ && missing_ == 0, "episodes are still missing");
  return {Merge(step_spec_, lanes_, &Lane::steps), Merge(end_spec_, lanes_, &Lane::ends)};
}

}  // namespace hucc

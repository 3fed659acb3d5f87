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
  for (std::size_t quota : shares) {
    buffers_.push_back({quota});
    missing_ += quota;
  }
  Unstall();
}

void EpisodeWriter::Unstall() {
  active_envs_ = 0;
  for (EnvBuffer& buffer : buffers_) {
    buffer.waiting = false;
    active_envs_ += buffer.episodes_left > 0;
  }
}

void EpisodeWriter::Attach(const Experience& experience) {
  Require(
      !experience_ && experience.observation.rows() == buffers_.size(),
      "an episode writer needs exactly one actor, and one entry of shares for each of its envs");
  const Spec &observed = experience.observation.spec(),
             &output_fields = experience.policy_output.spec();
  action_ = Find(output_fields, "action").value();
  step_spec_ = Join({FieldOf<float>("reward"), output_fields[action_]}, observed);
  end_spec_ = Join({FieldOf<std::int64_t>("length"), FieldOf<bool>("terminated")},
                   WithPrefix("final.", observed));
  for (EnvBuffer& buffer : buffers_) {
    buffer.steps.resize(step_spec_.size());
    buffer.ends.resize(end_spec_.size());
  }
  experience_.emplace(experience);
}

bool EpisodeWriter::AwaitInsert(Seconds timeout) {
  if (active_envs_ == 0) std::this_thread::sleep_for(timeout);
  return active_envs_ > 0;
}

void EpisodeWriter::RecordPolicyOutput() {
  const Batch& policy_output = experience_->policy_output;
  for (std::size_t env = 0; env < buffers_.size(); ++env) {
    EnvBuffer& buffer = buffers_[env];
    if (buffer.episodes_left == 0 || buffer.waiting) continue;
    Append(buffer.steps[1], policy_output.At(action_, env), policy_output.row_bytes(action_));
    AppendRow(std::span(buffer.steps).subspan(2), experience_->observation, env);
  }
}

void EpisodeWriter::RecordOutcome() {
  for (std::size_t env = 0; env < buffers_.size(); ++env) {
    EnvBuffer& buffer = buffers_[env];
    const Ending ending = experience_->endings[env];
    const bool continues = ending == Ending::kNone;
    if (buffer.episodes_left == 0 || buffer.waiting) continue;
    Append(buffer.steps[0], &experience_->rewards[env], sizeof(float));
    if (ending == Ending::kResetOnly) {
      for (std::size_t f = 0; f < buffer.steps.size(); ++f)
        buffer.steps[f].resize(buffer.steps[f].size() - step_spec_[f].bytes());
      continue;
    }
    if (static_cast<std::size_t>(++buffer.length) < max_steps_ && continues) continue;
    const bool terminated = ending == Ending::kTerminated;
    Append(buffer.ends[0], &buffer.length, sizeof buffer.length);
    Append(buffer.ends[1], &terminated, sizeof terminated);
    AppendRow(std::span(buffer.ends).subspan(2),
              continues ? experience_->observation : experience_->final_observation, env);
    buffer.length = 0;
    buffer.waiting = continues;
    --buffer.episodes_left;
    --missing_;
    if (buffer.episodes_left == 0 || buffer.waiting) --active_envs_;
  }
}

Batch EpisodeWriter::Merge(const Spec& spec, std::vector<EnvBuffer>& buffers,
                           Columns EnvBuffer::* part) {
  const auto rows_of = [&](const EnvBuffer& buffer) {
    return (buffer.*part)[0].size() / spec[0].bytes();
  };
  std::size_t rows = 0;
  for (const EnvBuffer& buffer : buffers) rows += rows_of(buffer);
  Batch batch(spec, rows);
  rows = 0;
  for (EnvBuffer& buffer : buffers) {
    std::vector<const std::byte*> columns;
    for (const auto& column : buffer.*part) columns.push_back(column.data());
    batch.Write(rows, columns, 0, rows_of(buffer));
    rows += rows_of(buffer);
    buffer.*part = Columns(spec.size());
  }
  return batch;
}

EpisodeWriter::Episodes EpisodeWriter::Take() {
  Require(experience_ && missing_ == 0, "not all episodes have been collected yet");
  return {Merge(step_spec_, buffers_, &EnvBuffer::steps),
          Merge(end_spec_, buffers_, &EnvBuffer::ends)};
}

}  // namespace hucc

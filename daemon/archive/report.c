#include "daemon/archive/report.h"

#include <stdlib.h>

#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

lk_report *lk_report_new(lk_report_kind kind, int max_files)
{
    lk_report *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->kind = kind;
    if (kind == LK_REPORT_RECOVERED)
        self->paths = calloc(LK_MAX(max_files, 1), sizeof *self->paths);
    else
        self->indices = calloc(LK_MAX(max_files, 1), sizeof *self->indices);
    if (self->paths || self->indices)
        return self;
    free(self);
    return NULL;
}

void lk_report_free(lk_report *self)
{
    if (!self)
        return;
    for (int i = 0; self->paths && i < self->file_count; i++)
        free(self->paths[i]);
    free(self->paths);
    free(self->indices);
    lk_manifest_unref(self->manifest);
    free(self);
}

json_t *lk_report_event(const lk_report *self)
{
    json_t *files = json_array();
    for (int i = 0; i < self->file_count; i++)
        json_array_append_new(files, self->kind == LK_REPORT_RECOVERED
                                         ? lk_json_text(self->paths[i])
                                         : json_integer(self->indices[i]));
    if (self->kind == LK_REPORT_RECOVERED)
        return lk_event_extend(lk_event_new("recovered", self->channel),
                               json_pack("{s:s, s:s, s:o}", "name", self->name, "folder",
                                         self->folder.text, "paths", files));
    return lk_event_extend(lk_manifest_begin_event(self->manifest, "deleted"),
                           json_pack("{s:i, s:s, s:o}", "revision", self->manifest->revision,
                                     "reason", lk_deletion_cause_names[self->cause], "indices",
                                     files));
}

void lk_report_log(const lk_report *self)
{
    if (self->kind == LK_REPORT_RECOVERED)
        lk_log(LK_WARNING, "%s: burst %s was never committed; its %d files are recovered in %s",
               self->channel, self->name, self->file_count, self->folder.text);
    else
        lk_log(LK_INFO, "%s: deleted the %d bad frames of burst %s, for %s",
               self->manifest->channel, self->file_count, self->manifest->name,
               lk_deletion_cause_names[self->cause]);
}

void lk_reports_append(lk_reports *self, lk_report *report)
{
    *(self->last ? &self->last->next : &self->first) = report;
    self->last = report;
}

void lk_reports_clear(lk_reports *self)
{
    for (lk_report *report = self->first, *next; report; report = next) {
        next = report->next;
        lk_report_free(report);
    }
    *self = (lk_reports){0};
}

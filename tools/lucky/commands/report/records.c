#include "tools/lucky/commands/report/records.h"

#include <stdlib.h>

#include "daemon/util/text.h"

/* For a count that needs the whole manifest. If that is damaged, NULL here becomes null. */
static json_t *if_read(const lk_report_row *row, int64_t count)
{
    return row->problem ? NULL : json_integer(count);
}

/* `json_real` returns NULL for NaN, so an unknown number becomes null. */
static json_t *record_of(const lk_report_row *row)
{
    const lk_stored_burst *burst = row->burst;
    const lk_observation *observation = &row->observation;
    const int *frames = burst->counts.of;
    const struct {
        const char *name;
        json_t *value;
    } members[] = {
        {"day", lk_json_text(burst->address.day)},
        {"channel", lk_json_text(burst->channel)},
        {"name", lk_json_text(burst->address.name)},
        {"run", lk_json_text(row->run)},
        {"time", lk_json_text(burst->time[0] ? burst->time : NULL)},
        {"kind", lk_json_text(lk_kind_names[burst->kind])},
        {"object", lk_json_text(row->object)},
        {"wavelnth", json_real(observation->wavelnth)},
        {"wavelength_nm", json_real(observation->wavelength_nm)},
        {"exposure_s", json_real(observation->exposure_s)},
        {"rows", json_integer(burst->format.shape.rows)},
        {"cols", json_integer(burst->format.shape.cols)},
        {"groups", if_read(row, row->group_count)},
        {"expected", json_integer(burst->counts.expected)},
        {"good", json_integer(frames[LK_GOOD])},
        {"bad", json_integer(frames[LK_BAD])},
        {"invalid", json_integer(frames[LK_INVALID])},
        {"missing", json_integer(frames[LK_MISSING])},
        {"unranked", json_integer(frames[LK_UNRANKED])},
        {"deleted", if_read(row, row->deleted)},
        {"absent", if_read(row, row->absent)},
        {"quality", json_real(burst->quality)},
        {"r0_cm", json_real(burst->seeing.r0_cm)},
        {"d_over_r0", json_real(burst->seeing.d_over_r0)},
        {"lambda_over_r0_px", json_real(burst->seeing.lambda_over_r0_px)},
        {"light_level", json_real(observation->light_level)},
        {"saturated_share", json_real(observation->saturated_share)},
        {"image_motion_px", json_real(observation->image_motion_px)},
        {"gap_s", json_real(row->gap_s > 0 ? round(1e3 * row->gap_s) / 1e3 : NAN)},
        {"good_bytes", if_read(row, row->disk.good)},
        {"bad_bytes", if_read(row, row->disk.bad)},
        {"product_bytes", if_read(row, row->disk.products)},
        {"revision", json_integer(burst->revision)},
        {"manifest", lk_json_text(burst->manifest_path)},
    };
    json_t *record = json_object();
    bool ok = true;
    for (int i = 0; i < LK_LENGTH(members); i++)
        ok &= json_object_set_new(record, members[i].name,
                                  members[i].value ? members[i].value : json_null()) == 0;
    if (ok)
        return record;
    json_decref(record);
    return NULL;
}

bool lk_report_print_json(const lk_report *report, lk_error *error)
{
    for (size_t i = 0; i < report->bursts.count; i++) {
        json_t *record = record_of(&report->rows[i]);
        char *line = lk_json_dump(record);
        json_decref(record);
        if (!line)
            return lk_fail_memory(error);
        puts(line);
        free(line);
    }
    return true;
}

/* A spreadsheet runs text that starts like a formula, even in quotes. An apostrophe stops it. */
static void print_csv_text(const char *text)
{
    const char first = text[strspn(text, " \t\r\n")];
    fputs(first && strchr("=+-@", first) ? "\"'" : "\"", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

/* Prints the record's values, or with `as_heading` their names. */
static void print_csv_line(json_t *record, bool as_heading)
{
    const char *name, *separator = "";
    json_t *value;
    json_object_foreach (record, name, value) {
        fputs(separator, stdout);
        separator = ",";
        if (as_heading)
            fputs(name, stdout);
        else if (json_is_string(value))
            print_csv_text(json_string_value(value));
        else if (json_is_number(value))
            printf("%.15g", json_number_value(value));
    }
    fputs("\r\n", stdout);
}

static bool is_ascii(const char *text)
{
    while (text && *text && !(*text & 0x80))
        text++;
    return !text || !*text;
}

/* Excel reads UTF-8 only after this mark. It confuses some other readers, so ASCII gets none. */
static bool needs_byte_order_mark(const lk_report *report)
{
    for (const lk_report_row *row = report->rows; row < report->rows + report->bursts.count; row++)
        if (!is_ascii(row->run) || !is_ascii(row->object) || !is_ascii(row->burst->manifest_path))
            return true;
    return false;
}

bool lk_report_print_csv(const lk_report *report, lk_error *error)
{
    if (needs_byte_order_mark(report))
        fputs(LK_BYTE_ORDER_MARK, stdout);
    for (size_t i = 0; i < report->bursts.count; i++) {
        json_t *record = record_of(&report->rows[i]);
        if (!record)
            return lk_fail_memory(error);
        if (i == 0)
            print_csv_line(record, true);
        print_csv_line(record, false);
        json_decref(record);
    }
    return true;
}
